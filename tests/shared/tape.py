"""A CPU's stand-in for a CUDA graph: it replays operations on the same memory, and no Python."""

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map_only

from mmext.engine.graphs import RECORDERS, record_on_cuda
from mmext.engine.static_steps import tensors_in


class Tape(TorchDispatchMode):
    def __init__(self, work):
        super().__init__()
        self.operations = []
        with self:
            work()

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        given = tree_map_only(torch.Tensor, torch.Tensor.detach, (args, kwargs or {}))
        result = func(*args, **(kwargs or {}))
        if torch.Tag.inplace_view not in func.tags:
            self.operations.append((func, *given, [t.detach() for t in tensors_in(result)]))
        return result

    def __call__(self):
        with torch.no_grad(), torch.autocast("cpu", enabled=False):
            for func, args, kwargs, outputs in self.operations:
                for output, new in zip(outputs, tensors_in(func(*args, **kwargs)), strict=True):
                    if output.data_ptr() != new.data_ptr():
                        output.copy_(new)


@pytest.fixture
def recordings(monkeypatch):
    """Lets a CPU record steps, and lists every device's recordings with their ``replays``."""
    made = []

    class Counted:
        def __init__(self, replay):
            self.replay, self.replays = replay, 0
            made.append(self)

        def __call__(self):
            self.replays += 1
            self.replay()

    monkeypatch.setitem(RECORDERS, "cpu", lambda work: Counted(Tape(work)))
    monkeypatch.setitem(RECORDERS, "cuda", lambda work: Counted(record_on_cuda(work)))
    return made
