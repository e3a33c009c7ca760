"""All that a training step can change or depend on in a model: to put it back, or to watch it."""

import random
from collections import OrderedDict
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

_HOOKS = ("_forward_pre_hooks", "_forward_hooks", "_backward_pre_hooks", "_backward_hooks")


def all_modules(model: nn.Module) -> list[nn.Module]:
    """Also those that a tuple or a list keeps out of the module tree, as teachers are kept."""
    found = dict.fromkeys(model.modules())
    for module in [*found]:
        held = chain(*(value for value in vars(module).values() if type(value) in (list, tuple)))
        for item in (item for item in held if isinstance(item, nn.Module)):
            found |= dict.fromkeys(item.modules())
    return [*found]


def all_tensors(model: nn.Module) -> list[Tensor]:
    """The parameters and the buffers of ``all_modules``, those that no checkpoint holds too."""
    own = (chain(m.parameters(False), m.buffers(False)) for m in all_modules(model))
    return [*dict.fromkeys(chain(*own))]


def hook_tables(model: nn.Module) -> list[dict[int, Any]]:
    """Return the dicts in which torch keeps the hooks that run with any of the modules."""
    shared = [getattr(nn.modules.module, f"_global{name}") for name in _HOOKS]
    return [*shared, *(getattr(module, name) for module in all_modules(model) for name in _HOOKS)]


def _containers(model: nn.Module) -> Iterator[Any]:
    """Each module's attributes, and the dicts and lists among them, such as ``_buffers``."""
    for module in all_modules(model):
        yield vars(module)
        yield from (v for v in vars(module).values() if type(v) in (dict, OrderedDict, list))


class Contents:
    """Notices when an item of some dicts and lists has been added, removed or replaced."""

    def __init__(self, containers: Iterable[Any]) -> None:
        self._views = [c.values() if isinstance(c, dict) else c for c in containers]
        self._items = [*chain(*self._views)]  # kept, so that no other object gets their ids
        self._ids = [*map(id, self._items)]

    def have_changed(self) -> bool:
        return [*map(id, chain(*self._views))] != self._ids


class Structure:
    """Notices any change to a model but new values in its tensors, at little cost per step.

    That covers train and eval mode, attributes, hooks, frozen parameters, and replaced tensors.
    """

    def __init__(self, model: nn.Module) -> None:
        self._contents = Contents([*_containers(model), *hook_tables(nn.Module())])
        self._tensors = all_tensors(model)
        self._places = self._current_places()

    def _current_places(self) -> list[tuple[int, bool, bool]]:
        return [(t.data_ptr(), t.requires_grad, not t._backward_hooks) for t in self._tensors]

    def has_changed(self) -> bool:
        return self._contents.have_changed() or self._current_places() != self._places


class HostGenerators:
    """The state of Python's, NumPy's and torch's global generators on the CPU."""

    def __init__(self) -> None:
        self.python = random.getstate()
        self.numpy: Any = np.random.get_state()
        self.torch = torch.get_rng_state()

    def have_drawn(self, device: torch.device) -> bool:
        """Whether any has moved on, leaving aside the generator of ``device`` itself."""
        now = HostGenerators()
        return (
            now.python != self.python
            or not all(map(np.array_equal, now.numpy, self.numpy))
            or (device.type != "cpu" and not torch.equal(now.torch, self.torch))
        )

    def restore(self) -> None:
        random.setstate(self.python)
        np.random.set_state(self.numpy)
        torch.set_rng_state(self.torch)


class Snapshot:
    """A model's tensors and attributes and the random generators, as they are now."""

    def __init__(self, model: nn.Module, device: torch.device) -> None:
        self._model = model
        self._device = device
        self._values = {tensor: tensor.detach().clone() for tensor in all_tensors(model)}
        self._buffers = {name: self._values[buffer] for name, buffer in model.named_buffers()}
        self._containers = [(c, c.copy(), Contents([c])) for c in _containers(model)]
        self._host = HostGenerators()
        self._cuda = torch.cuda.get_rng_state(device) if device.type == "cuda" else None

    def buffer_changes(self) -> dict[str, Tensor]:
        """Return by how much each buffer has moved, if it has."""
        return {
            name: now.detach().float() - before.float()
            for name, now in self._model.named_buffers()
            if (before := self._buffers.get(name)) is not None
            and now.shape == before.shape
            and not torch.equal(now, before)
        }

    @torch.no_grad()
    def restore(self) -> None:
        """Put everything back in place, so that the optimiser and a graph keep their tensors."""
        for container, items, contents in self._containers:
            if contents.have_changed():
                container.clear()
                (container.update if isinstance(container, dict) else container.extend)(items)
        for tensor, value in self._values.items():
            if not torch.equal(tensor, value):
                tensor.copy_(value)
        self._host.restore()
        if self._cuda is not None:
            torch.cuda.set_rng_state(self._cuda, self._device)
