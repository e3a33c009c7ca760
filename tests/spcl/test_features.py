"""The pass over all crops that fills the memory."""

import pytest
import torch
from mmengine.optim import OptimWrapper
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode

from mmext.engine.amp import Bf16OptimWrapper, precision_of
from mmext_spcl.engine import features
from mmext_spcl.engine.features import embed_memory_rows
from tests.helpers import make_runner
from tests.spcl.small import UDA, quick


class Waits(TorchDispatchMode):
    """Counts what makes the host wait for a GPU: reading a value, or uploading a list."""

    count = 0

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        self.count += func.__name__.startswith(("_local_scalar_dense", "lift_fresh", "nonzero"))
        return func(*args, **(kwargs or {}))


@pytest.fixture
def parts(tmp_path, people, on_cpu):
    runner = make_runner(UDA, tmp_path, quick(people))
    runner.model.init_weights()
    return runner.model, runner.train_dataloader.dataset, runner.train_dataloader


def test_kept_crops_give_the_same_rows_without_a_wait_per_batch(parts, monkeypatch):
    _, dataset, loader = parts
    expected, counts = embed_memory_rows(*parts), set()
    loader.crops = torch.stack([dataset[i]["inputs"] for i in range(len(dataset))])
    monkeypatch.setattr(dataset.dataset, "memory_pipeline", None)
    for size in (5, 64):
        monkeypatch.setattr(features, "_BATCH_SIZE", size)
        with Waits() as waits:
            found = embed_memory_rows(*parts)
        counts.add(waits.count)
        assert_close(found, expected)
    assert len(counts) == 1


def test_the_pass_takes_a_runs_precision(parts):
    optimizer = torch.optim.SGD(parts[0].parameters(), 0.1)
    plain, mixed = (
        embed_memory_rows(*parts, precision_of(kind(optimizer=optimizer)))
        for kind in (OptimWrapper, Bf16OptimWrapper)
    )
    assert torch.equal(plain, embed_memory_rows(*parts))
    assert 1e-4 < (mixed - plain).norm() / plain.norm() < 0.05
