"""A resumed run is the run that it records: after SIGTERM, and whatever else has changed."""

import multiprocessing
import os
import shutil
import signal
from pathlib import Path

import numpy as np
import pytest
import torch
from mmengine.hooks import Hook
from PIL import Image
from typer.testing import CliRunner

from mmext.io.checkpoints import numbered_checkpoints, read_checkpoint
from mmext_app.main import app
from tests.helpers import assert_same_training_state, load_config, make_runner, stopped

pytestmark = pytest.mark.usefixtures("on_cpu")
EMA = {"custom_hooks": [dict(type="EMAHook", momentum=0.1)]}


class Terminate(Hook):
    """Signals the process and its workers during a step, as Slurm does."""

    def __init__(self, step):
        self.step = step

    def before_train_iter(self, runner, batch_idx, data_batch=None):
        assert batch_idx == runner.iter % len(runner.train_dataloader)

    def after_train_iter(self, runner, **_):
        if runner.iter + 1 == self.step:
            workers = [p for p in multiprocessing.active_children() if p.daemon]
            for pid in (os.getpid(), *(worker.pid for worker in workers)):
                os.kill(pid, signal.SIGTERM)


def snapshot(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


@pytest.mark.parametrize(
    ("method", "options"),
    [
        ("mrmae", {"model.selection": "random", "optim_wrapper.accumulative_counts": 2}),
        ("svf", {"train_dataloader.num_workers": 1, **EMA}),
        (
            "spcl",
            {"default_hooks.checkpoint.by_epoch": False, "default_hooks.checkpoint.interval": 9},
        ),
        ("spcl_beyond", {"train_dataloader.num_workers": 1, **EMA}),
    ],
)
def test_sigterm_at_every_step_changes_nothing(tmp_path, methods, method, options):
    unbroken = make_runner(methods[method], tmp_path / "unbroken", options)
    unbroken.train()
    for step in range(1, unbroken.max_iters + 1):
        runner = make_runner(methods[method], tmp_path / "run", {**options, "resume": True})
        runner.register_hook(Terminate(step))
        if step == unbroken.max_iters:  # with nothing left to do, it finishes
            runner.train()
            break
        with pytest.raises(SystemExit, match="143"):
            runner.train()
        assert read_checkpoint(tmp_path / "run")["meta"]["iter"] == step
    assert_same_training_state(tmp_path / "unbroken", tmp_path / "run")
    assert not [*tmp_path.glob("run/*_step_*"), *tmp_path.glob("run/earlier_*")]
    assert signal.getsignal(signal.SIGTERM) == signal.SIG_DFL


def test_resuming_within_an_epoch_reads_only_the_rest_of_it(tmp_path, methods):
    runner, read = make_runner(methods["mrmae"], tmp_path), []
    runner.register_hook(Terminate(5))
    with pytest.raises(SystemExit):
        runner.train()
    assert [path.stem for path in numbered_checkpoints(tmp_path)] == ["epoch_1", "epoch_1_step_2"]
    runner = make_runner(methods["mrmae"], tmp_path, {"resume": True})
    steps = runner.train_dataloader.dataset.pipeline.transforms
    steps.insert(0, lambda sample: read.append(sample["img_path"]) or sample)
    runner.train()
    assert len(read) == 8


@pytest.fixture(scope="module")
def halfway(tmp_path_factory, methods):
    folders = {name: tmp_path_factory.mktemp(name) for name in ("mrmae", "svf", "spcl")}
    for name, folder in folders.items():
        stopped(methods[name], folder)
    return folders


@pytest.mark.parametrize(
    ("method", "key", "value"),
    [
        ("mrmae", "optim_wrapper.optimizer.weight_decay", 0.5),
        ("mrmae", "optim_wrapper.optimizer.betas", (0.8, 0.9)),
        ("mrmae", "optim_wrapper.accumulative_counts", 2),
        ("mrmae", "optim_wrapper.clip_grad.max_norm", 1),
        ("mrmae", "model.mask_ratio", 0.5),
        ("mrmae", "train_dataloader.dataset.pipeline.2.prob", 0.1),
        ("mrmae", "train_cfg.max_epochs", 5),
        ("mrmae", "randomness.seed", 7),
        ("svf", "train_dataloader.dataset.shots", 2),
        ("svf", "custom_hooks", EMA["custom_hooks"]),
        ("spcl", "param_scheduler.0.milestones", [1]),
        ("spcl", "default_hooks.memory.eps", 0.3),
        ("spcl", "train_dataloader.batch_size", 16),
    ],
)
def test_a_changed_setting_is_named_and_nothing_is_touched(halfway, methods, method, key, value):
    before = snapshot(halfway[method])
    with pytest.raises(ValueError, match=f"Cannot resume: .*{key}"):
        make_runner(methods[method], halfway[method], {key: value, "resume": True}).train()
    assert snapshot(halfway[method]) == before


@pytest.mark.parametrize("method", ["mrmae", "svf", "spcl"])
def test_the_data_may_move_but_not_change(tmp_path, halfway, methods, method):
    root = shutil.copytree(load_config(methods[method]).data_root, tmp_path / "data")
    options = {"data_root": str(root), "resume": True}
    make_runner(methods[method], halfway[method], options)

    image = min(
        path
        for path in root.rglob("*.*g")
        if "train" in str(path.relative_to(root)) and "mask" not in str(path)
    )
    original = image.read_bytes()
    Image.open(image).transpose(Image.Transpose.FLIP_LEFT_RIGHT).save(image)
    with pytest.raises(ValueError, match=f"1 of the .* images have other content.*{image.name}"):
        make_runner(methods[method], halfway[method], options)
    image.write_bytes(original)
    if method == "svf":
        mask = Image.open(path := root / "masks/train" / image.with_suffix(".png").name)
        mask.transpose(Image.Transpose.FLIP_TOP_BOTTOM).save(path)
        with pytest.raises(ValueError, match=f"other content, labels.*{image.name}"):
            make_runner(methods[method], halfway[method], options)


def test_a_teachers_file_may_move_but_not_change(tmp_path, halfway, methods, clip_args):
    moved = shutil.copy(clip_args["checkpoint"], tmp_path)
    options = {"model.teachers.clip.checkpoint": moved, "resume": True}
    make_runner(methods["mrmae"], halfway["mrmae"], options)
    torch.save({key: value + 1 for key, value in torch.load(moved).items()}, moved)
    with pytest.raises(ValueError, match=r"another file than model\.teachers\.clip\.checkpoint"):
        make_runner(methods["mrmae"], halfway["mrmae"], options)


def test_what_may_change_and_a_seed_that_was_drawn(tmp_path, methods):
    stopped(methods["spcl"], tmp_path / "run", {"randomness.seed": None})
    seed = read_checkpoint(tmp_path / "run")["meta"]["seed"]
    longer = {"train_cfg.max_epochs": 3}
    make_runner(methods["spcl"], tmp_path / "whole", {**longer, "randomness.seed": seed}).train()
    changes = {"default_hooks.checkpoint.max_keep_ckpts": 1, "default_hooks.logger.interval": 1}
    changes |= {"test_dataloader.batch_size": 3, "train_cfg.val_interval": 7, "resume": True}
    np.random.seed(1)
    make_runner(
        methods["spcl"], tmp_path / "run", {**longer, **changes, "randomness.seed": None}
    ).train()
    assert_same_training_state(tmp_path / "whole", tmp_path / "run")


def test_a_scheduler_that_pickles_a_method_resumes_in_any_protocol(tmp_path, methods):
    options = {
        "param_scheduler": [dict(type="OneCycleLR", eta_max=0.01, total_steps=4, by_epoch=False)]
    }
    make_runner(methods["spcl"], tmp_path / "whole", options).train()
    checkpoint = torch.load(tmp_path / "whole/epoch_1.pth", weights_only=False)
    for protocol in (2, 4):
        torch.save(checkpoint, path := tmp_path / f"{protocol}.pth", pickle_protocol=protocol)
        make_runner(
            methods["spcl"], tmp_path / "rest", {**options, "resume_from": str(path)}
        ).train()
        assert_same_training_state(tmp_path / "whole", tmp_path / "rest")


def test_folds_does_not_score_an_older_run_as_the_new_one(tmp_path, methods, resnet_file):
    def folds(*options):
        args = ["folds", str(methods["svf"]), "--fold=0", "--seed=1", f"--work-dir={tmp_path}"]
        return CliRunner().invoke(app, [*args, *options], catch_exceptions=False)

    folds()
    table, stamp = Path(tmp_path, "folds.md").read_text(), (tmp_path / "fold0/epoch_2.pth").stat()
    with pytest.raises(ValueError, match=r"optimizer\.lr was 0\.001 and is now 1\.0"):
        folds("--cfg-options", "optim_wrapper.optimizer.lr=1.0")
    with pytest.raises(ValueError, match="load_from was not set"):
        folds("--cfg-options", f"load_from={tmp_path}/fold0/epoch_1.pth")
    moved = f"model.backbone.backbone.pretrained={shutil.copy(resnet_file, tmp_path)}"
    assert table in folds("--cfg-options", moved).output
    original = Path(resnet_file).read_bytes()
    try:
        torch.save({key: value + 1 for key, value in torch.load(resnet_file).items()}, resnet_file)
        with pytest.raises(ValueError, match="started from other weights"):
            folds()
    finally:
        Path(resnet_file).write_bytes(original)
    assert (tmp_path / "fold0/epoch_2.pth").stat().st_mtime_ns == stamp.st_mtime_ns
