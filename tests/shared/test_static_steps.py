"""Through the real Runner, each method's step is static, and accelerated it is the same step."""

import pytest
import torch
from mmengine.hooks import Hook
from mmengine.runner import EpochBasedTrainLoop
from torch.testing import assert_close

from mmext.compat import IS_RECENT_TORCH
from mmext.engine.model_state import all_tensors
from mmext.engine.static_steps import HostUse, foreign_code, tensors_in
from mmext.engine.waiting import Later
from mmext.io.checkpoints import read_checkpoint
from mmext.kernels import gpu_forms
from tests.helpers import load_config, make_runner, stopped

SGD = {
    "optim_wrapper.optimizer": dict(
        _delete_=True, type="SGD", lr=0.01, momentum=0.9, weight_decay=0
    )
}
CLIP = {"optim_wrapper.clip_grad": dict(max_norm=1.0)}
ON = {"accelerate": dict(fused=True, graph=True)}
OFF = {"accelerate": False}
needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")


@pytest.fixture(scope="module")
def configs(methods, tmp_path_factory):
    """The small configs, and SVF's with the ridge head."""
    cfg = load_config(methods["svf"])
    cfg.model.decode_head, cfg.model.masked_stage = dict(type="RidgeHead"), None
    cfg.dump(path := tmp_path_factory.mktemp("ridge") / "ridge.py")
    return {**methods, "ridge": path}


class Operations(HostUse):
    def __init__(self):
        super().__init__(torch.device("cpu"))
        self.seen = []

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        result = super().__torch_dispatch__(func, types, args, kwargs)
        if func.namespace == "aten":
            self.seen.append((func, [t.shape for t in tensors_in((args, result))]))
        return result

    def kernels(self):
        """What a GPU would launch, with nothing compiled: no views and no allocations."""
        names = (func.__name__ for func, _ in self.seen if not func.is_view)
        return sum("empty" not in name and "view" not in name for name in names)


def spy_on(monkeypatch, owner, name, note):
    method = getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *a, **k: (note(a[0]), method(*a, **k))[1])


@pytest.mark.usefixtures("on_cpu")
@pytest.mark.parametrize(
    ("method", "most_kernels"),
    [("mrmae", 560), ("svf", 670), ("ridge", 570), ("spcl", 470), ("spcl_beyond", 630)],
)
def test_every_iteration_is_the_same_and_waits_for_nothing(
    tmp_path, configs, monkeypatch, method, most_kernels
):
    steps, places, groups, reads, losses = [], [], [], [], []
    run_iter = EpochBasedTrainLoop.run_iter

    def recorded(loop, *args):
        # The first makes the optimiser's state, and the last checks the weights.
        if not 0 < loop.iter < loop.max_iters - 1:
            return run_iter(loop, *args)
        with monkeypatch.context() as patch, Operations() as operations:
            for name in ("numpy", "tolist"):  # on a CPU, no dispatch mode sees these
                spy_on(patch, torch.Tensor, name, reads.append)
            run_iter(loop, *args)
        steps.append(operations)
        places.append({tensor: tensor.data_ptr() for tensor in all_tensors(loop.runner.model)})
        if "spcl" in method:
            groups.append(tuple(loop.runner.model.memory.groups.tolist()))

    monkeypatch.setattr(EpochBasedTrainLoop, "run_iter", recorded)
    spy_on(monkeypatch, Later, "__init__", losses.append)
    spy_on(monkeypatch, Later, "read", lambda own: own is losses[-2] or reads.append(own))
    options = {
        **CLIP,
        **({} if IS_RECENT_TORCH else SGD),  # unfused, Adam reads its step count on the host
        "accelerate": dict(fused=True),
        "default_hooks.logger": None,
        "train_cfg.max_epochs": 2 if method == "mrmae" else 3,
    }
    with gpu_forms():
        model = make_runner(configs[method], tmp_path, options).train()

    assert foreign_code(model) is None  # so a GPU captures it by default
    assert len(steps) >= 4
    assert len(set(groups)) > 1 or "spcl" not in method
    assert not reads
    for step, place in zip(steps, places, strict=True):
        assert step.seen == steps[0].seen
        assert place == places[0]
        # One read, of the step before's loss. Labels come from the host, which does not wait.
        assert [name for name in step.found if name != "lift_fresh"] == ["_local_scalar_dense"]
    # On a CPU, torch 2.1 clips and steps one tensor at a time.
    assert steps[0].kernels() <= most_kernels * (1 if IS_RECENT_TORCH else 2)


def training_state(folder):
    checkpoint = read_checkpoint(folder)
    optimizer, history = checkpoint["optimizer"], checkpoint["message_hub"]["log_scalars"]
    tensors = dict(
        weights=dict(checkpoint["state_dict"]),
        averages=dict(checkpoint.get("ema_state_dict", {})),
        state=optimizer["state"],
        losses=torch.tensor(history["train/loss"].arguments()[0]),
    )
    return tensors, [optimizer["param_groups"], checkpoint["param_schedulers"], [*checkpoint]]


def assert_same_checkpoints(first, second, **tolerances):
    (tensors, settings), (other_tensors, other_settings) = map(training_state, (first, second))
    assert settings == other_settings
    assert_close(tensors, other_tensors, **tolerances)


@pytest.mark.usefixtures("on_cpu")
@pytest.mark.parametrize(
    ("method", "options", "replayed_steps"),
    [
        ("mrmae", {"model.selection": "random", "optim_wrapper.accumulative_counts": 4}, 6),
        ("svf", {"train_dataloader.drop_last": False, "train_dataloader.batch_size": 5}, 2),
        ("ridge", {}, 4),
        ("spcl", CLIP, 4),
        ("spcl_beyond", {"custom_hooks": [dict(type="EMAHook", momentum=0.25)]}, 4),
    ],
)
def test_a_replayed_run_saves_the_plain_runs_checkpoint(
    tmp_path, configs, recordings, method, options, replayed_steps
):
    with gpu_forms():
        for name, setting in dict(plain=OFF, fast=ON).items():
            make_runner(configs[method], tmp_path / name, {**SGD, **options, **setting}).train()
    (tape,) = recordings
    assert tape.replays == 1 + replayed_steps  # the self-check's, and each full batch's
    assert_same_checkpoints(tmp_path / "plain", tmp_path / "fast", rtol=1e-4, atol=1e-5)


@pytest.mark.usefixtures("on_cpu")
def test_a_run_resumes_with_the_setting_changed(tmp_path, methods):
    # A large eps keeps Adam from making whole steps out of gradients that are only rounding.
    adam = {"optim_wrapper.optimizer.eps": 1e-3}
    make_runner(methods["mrmae"], tmp_path / "plain", adam | OFF).train()
    for name, (first, second) in dict(on=(OFF, ON), off=(ON, OFF)).items():
        stopped(methods["mrmae"], tmp_path / name, adam | first)
        make_runner(methods["mrmae"], tmp_path / name, {**adam, **second, "resume": True}).train()
        assert_same_checkpoints(tmp_path / "plain", tmp_path / name, rtol=1e-3, atol=1e-5)


@needs_cuda
@pytest.mark.parametrize("amp", [False, True])
@pytest.mark.parametrize("method", ["mrmae", "svf", "ridge", "spcl", "spcl_beyond"])
def test_on_a_gpu_each_method_is_compiled_and_captured(tmp_path, configs, method, amp):
    plans = []

    class Note(Hook):
        def after_train_iter(self, runner, **_):
            plans.append(runner.accelerator.plan)

    options = {**SGD, "mixed_precision": amp}
    make_runner(configs[method], tmp_path / "plain", options | OFF).train()
    fast = {"accelerate": dict(compile=IS_RECENT_TORCH, feed=False)}
    runner = make_runner(configs[method], tmp_path / "fast", options | fast)
    runner.register_hook(Note())
    runner.train()
    assert all(plan.graph and bool(plan.compiled) == IS_RECENT_TORCH for plan in plans)
    # Later ones follow other clusters, if rounding has moved one image.
    first = [training_state(tmp_path / name)[0]["losses"][:2] for name in ("plain", "fast")]
    assert_close(*first, rtol=0.05, atol=0.01)
