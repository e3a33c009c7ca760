"""mmengine's usual options with each method: they work, or are refused by name before training."""

import pytest
import torch
from mmengine.hooks import Hook
from torch._dynamo.utils import counters
from torch.testing import assert_close

from mmext.io.checkpoints import numbered_checkpoints, read_checkpoint
from mmext.io.weights import read_weights
from tests.helpers import assert_same_training_state, make_runner, stopped

pytestmark = pytest.mark.usefixtures("on_cpu")
METHODS = ["mrmae", "svf", "spcl_beyond"]
SGD = {"optim_wrapper.optimizer": dict(_delete_=True, type="SGD", lr=0.01, weight_decay=0)}
IN_ITERATIONS = {
    "train_cfg": dict(_delete_=True, by_epoch=False, max_iters=4),
    "param_scheduler": [dict(type="MultiStepLR", milestones=[2], by_epoch=False)],
    "default_hooks.checkpoint": dict(by_epoch=False, interval=2),
}


def ema(**options):
    return {"custom_hooks": [dict(type="EMAHook", momentum=0.25, **options)]}


@pytest.mark.parametrize("update_buffers", [False, True])
@pytest.mark.parametrize("method", METHODS)
def test_ema_saves_the_average_and_resumes_from_the_trained_weights(
    tmp_path, methods, method, update_buffers
):
    class Average(Hook):
        values = None

        def after_train_iter(self, runner, **_):
            now = {name: p.detach().clone() for name, p in runner.model.named_parameters()}
            old = self.values or now
            self.values = {name: 0.75 * old[name] + 0.25 * now[name] for name in now}

    options = ema(update_buffers=update_buffers)
    runner, average = make_runner(methods[method], tmp_path / "whole", options), Average()
    runner.register_hook(average)
    runner.train()
    saved = read_weights(tmp_path / "whole")
    assert_close({name: saved[name] for name in average.values}, average.values)
    stopped(methods[method], tmp_path / "broken", options)
    make_runner(methods[method], tmp_path / "broken", {**options, "resume": True}).train()
    assert_same_training_state(tmp_path / "whole", tmp_path / "broken")


@pytest.mark.parametrize("method", METHODS)
def test_with_ema_a_foreign_checkpoint_is_tested_as_it_is(tmp_path, methods, method):
    class SameWeights(Hook):
        def before_test_iter(self, runner, **_):
            assert_close(runner.model.state_dict(), state)

    plain = make_runner(methods[method], tmp_path, {"train_cfg.max_epochs": 1})
    state = plain.train().state_dict()
    torch.save(dict(model={f"module.{k}": v for k, v in state.items()}), tmp_path / "foreign.pth")
    runner = make_runner(
        methods[method], tmp_path, {**ema(), "load_from": str(tmp_path / "foreign.pth")}
    )
    runner.register_hook(SameWeights())
    assert runner.test() == plain.test()


@pytest.mark.parametrize("method", METHODS)
def test_compiled_blocks_take_the_same_steps(tmp_path, methods, method):
    short = {**SGD, "train_cfg.max_epochs": 1}
    expected = make_runner(methods[method], tmp_path / "plain", short).train().state_dict()
    torch._dynamo.reset()
    counters.clear()
    options = {**short, "compile": dict(backend="aot_eager")}
    make_runner(methods[method], tmp_path / "compiled", options).train()
    assert counters["aot_autograd"]["ok"]
    assert_close(read_weights(tmp_path / "compiled"), dict(expected), rtol=1e-3, atol=1e-5)


@pytest.mark.parametrize("method", ["mrmae", "svf"])
def test_the_iteration_loop_trains_and_resumes(tmp_path, methods, method, monkeypatch):
    monkeypatch.setattr("time.sleep", lambda _: None)  # mmengine waits 2 s between passes
    make_runner(methods[method], tmp_path / "whole", IN_ITERATIONS).train()
    options = {**IN_ITERATIONS, "resume_from": str(tmp_path / "whole/iter_2.pth")}
    make_runner(methods[method], tmp_path / "rest", options).train()
    assert read_checkpoint(tmp_path / "rest")["meta"]["iter"] == 4
    assert_same_training_state(tmp_path / "whole", tmp_path / "rest")


@pytest.mark.parametrize(
    ("method", "options", "cause"),
    [
        ("spcl", IN_ITERATIONS, "cannot train in a IterBasedTrainLoop"),
        (
            "mrmae",
            {"train_cfg": IN_ITERATIONS["train_cfg"]},
            r"param_scheduler\.1 and default_hooks",
        ),
        (
            "svf",
            {"train_cfg": dict(_delete_=True, type="IterBasedTrainLoop", max_iters=4)},
            "count epochs",
        ),
        ("spcl", {"sync_bn": "torch"}, "sync_bn would replace this model's GroupedBatchNorm"),
        ("mrmae", {"compile": "fast"}, "compile must be"),
    ],
)
def test_what_cannot_work_is_refused_before_training(tmp_path, methods, method, options, cause):
    with pytest.raises(ValueError, match=cause):
        make_runner(methods[method], tmp_path, options).train()
    assert not numbered_checkpoints(tmp_path)
