import copy
import multiprocessing
import socket
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest
import torch
from mmengine import Config
from mmengine.hooks import Hook
from mmengine.registry import RUNNERS
from torch.profiler import profile

from mmext.io import conversion
from mmext.io.checkpoints import read_checkpoint
from mmext_app import PLUGINS

REPO = Path(__file__).parents[1]
GOLDEN = REPO / "tests" / "golden"
PROCESSES = multiprocessing.get_context("forkserver")
PROCESSES.set_forkserver_preload(
    [__name__, *(f"mmext_{m}.plugin" for m in ("mrmae", "svf", "spcl"))]
)
DEVICES = [
    "cpu",
    pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")),
]


def load_config(name, overrides=None):
    cfg = Config.fromfile(REPO / "configs" / name)
    cfg.merge_from_dict(copy.deepcopy(overrides or {}))
    return cfg


def make_runner(name, work_dir, overrides=None):
    """Build a shipped config's runner the way the toolboxes' scripts do."""
    return RUNNERS.build(load_config(name, {"work_dir": str(work_dir), **(overrides or {})}))


def convert(source, target):
    return conversion.convert(source, target, PLUGINS)


def run_script(script, *args, succeeds=True):
    command = [sys.executable, str(script), *map(str, args)]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    output = result.stdout + result.stderr
    assert (result.returncode == 0) == succeeds, output[-4000:]
    return output


def assert_same_tensors(first, second):
    torch.testing.assert_close(dict(first), dict(second), rtol=0, atol=0, check_device=False)


def assert_same_training_state(first, second):
    first, second = read_checkpoint(first), read_checkpoint(second)
    assert first["meta"]["iter"] == second["meta"]["iter"]
    assert_same_tensors(first["state_dict"], second["state_dict"])
    assert_same_tensors(first["optimizer"]["state"], second["optimizer"]["state"])
    assert_same_tensors(*(run.get("ema_state_dict", {}) for run in (first, second)))


class Stop(Hook):
    def before_train_epoch(self, runner):
        if runner.epoch == 1:
            raise KeyboardInterrupt


def stopped(config, folder, options=None):
    runner = make_runner(config, folder, options)
    runner.register_hook(Stop())
    with pytest.raises(KeyboardInterrupt):
        runner.train()


def free_port():
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return listener.getsockname()[1]


def assert_all_get_gradients(model):
    trainable = {name: p for name, p in model.named_parameters() if p.requires_grad}
    assert trainable
    assert [name for name, p in trainable.items() if p.grad is None] == []


@contextmanager
def no_host_reads():
    """Fail on the operations that would wait for a GPU: a value read, or a size found from data."""
    with profile() as recorded:
        yield
    waiting = {"aten::item", "aten::nonzero", "aten::equal", "aten::_unique2", "aten::bincount"}
    assert not waiting & {event.name for event in recorded.events()}


def lay_out(root, *paths):
    for path in paths:
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        (root / path).touch()
    return root
