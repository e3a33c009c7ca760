import pytest
import torch
from mmengine import Config
from mmengine.hooks import Hook
from safetensors.torch import save_file

from mmext.engine.settings import resolve
from mmext.io.weights import read_weights
from tests.helpers import assert_same_tensors, load_config, make_runner
from tests.mrmae.small import FINETUNE


@pytest.fixture
def scratch(shapes):
    return {"data_root": str(shapes), "checkpoint": None, "train_dataloader.batch_size": 4}


def test_a_linked_variable_reaches_its_uses_but_not_explicit_settings(tmp_path, shapes):
    cfg = load_config(
        FINETUNE, {"data_root": str(shapes), "test_dataloader.dataset.data_root": "t"}
    )
    resolve(cfg)
    assert cfg.val_dataloader.dataset.data_root == str(shapes)
    assert cfg.test_dataloader.dataset.data_root == "t"

    cfg.dump(tmp_path / "dumped.py")
    again = Config.fromfile(tmp_path / "dumped.py")
    again.merge_from_dict({"data_root": "moved", "checkpoint": "new.pth"})
    resolve(again)
    assert again.train_dataloader.dataset.data_root == "moved"
    assert again.model.backbone.init_cfg.checkpoint == "new.pth"
    assert again.model.head.num_classes == 6


@pytest.mark.parametrize(
    ("poisoned_at", "options", "cause", "survivor"),
    [
        (7, {"default_hooks.non_finite.patience": 3}, "for 3 iterations", "epoch_1.pth"),
        (11, {}, "head.fc.bias is not finite", "epoch_1.pth"),
        (3, {"default_hooks.checkpoint": dict(by_epoch=False, interval=2)}, "bias", "iter_2.pth"),
    ],
)
def test_divergence_stops_the_run_and_keeps_the_good_checkpoint(
    tmp_path, scratch, poisoned_at, options, cause, survivor
):
    class Poison(Hook):
        def after_train_iter(self, runner, **_):
            if runner.iter == poisoned_at:
                runner.model.head.fc.bias.data[0] = torch.nan

    runner = make_runner(
        FINETUNE, tmp_path, {**scratch, **options, "default_hooks.checkpoint.max_keep_ckpts": 1}
    )
    runner.register_hook(Poison(), "HIGHEST")
    with pytest.raises(FloatingPointError, match=cause):
        runner.train()
    assert [path.name for path in tmp_path.glob("*.pth")] == [survivor]
    assert all(tensor.isfinite().all() for tensor in read_weights(tmp_path).values())


def test_amp_runs_in_bf16(tmp_path, scratch):
    amp = dict(type="AmpOptimWrapper", loss_scale="dynamic")  # what the --amp flag sets
    short = {"train_cfg.max_epochs": 1, "train_dataloader.dataset.indices": 4}
    runner, dtypes = make_runner(FINETUNE, tmp_path, {**scratch, **short, "optim_wrapper": amp}), []
    runner.model.head.fc.register_forward_hook(lambda _, __, output: dtypes.append(output.dtype))
    runner.train()
    assert dtypes[0] == torch.bfloat16


@pytest.mark.parametrize(
    "change", [{"train_cfg.max_epochs": 3}, {"train_dataloader.batch_size": 8}]
)
def test_resume_refuses_another_schedule(tmp_path, scratch, change):
    options = {**scratch, "train_cfg.max_epochs": 1}
    make_runner(FINETUNE, tmp_path, options).train()
    with pytest.raises(ValueError, match=f"Cannot resume: {next(iter(change))} "):
        make_runner(FINETUNE, tmp_path, {**options, **change, "resume": True}).train()


def test_testing_takes_a_work_directory_or_safetensors(tmp_path, scratch):
    runner = make_runner(FINETUNE, tmp_path, {**scratch, "train_cfg.max_epochs": 1})
    trained = runner.train().state_dict()
    save_file(read_weights(tmp_path), tmp_path / "a.safetensors")
    for path in (tmp_path, tmp_path / "a.safetensors"):
        runner = make_runner(FINETUNE, tmp_path, {**scratch, "load_from": str(path)})
        runner.test()
        assert_same_tensors(runner.model.state_dict(), trained)
