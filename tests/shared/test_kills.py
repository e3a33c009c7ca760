"""Runs that are stopped, killed or out of disk space. ``--kills 20`` is the long version."""

import os
import random
import resource
import sys
import time
from pathlib import Path

import pytest
import torch
from mmengine.hooks import Hook

from mmext.engine.launch import run_toolbox_script
from mmext.io.checkpoints import latest_checkpoint, numbered_checkpoints, read_checkpoint
from mmext.io.weights import read_weights
from tests.helpers import (
    PROCESSES,
    assert_same_tensors,
    assert_same_training_state,
    load_config,
    make_runner,
    stopped,
)


def train(config, work_dir, options, started, finished_epochs):
    class Report(Hook):
        def before_train_epoch(self, runner):  # the one before has been saved
            finished_epochs.value = runner.epoch
            started.value = started.value or time.time()

    runner = make_runner(config, work_dir, {**options, "resume": True})
    runner.register_hook(Report())
    runner.train()


def start(config, work_dir, options):
    started, finished = PROCESSES.RawValue("d", 0), PROCESSES.RawValue("i", 0)
    process = PROCESSES.Process(target=train, args=(config, work_dir, options, started, finished))
    process.start()
    while not started.value and process.is_alive():
        time.sleep(0.002)
    return process, started.value, finished


@pytest.mark.parametrize("method", ["mrmae", "svf", "spcl"])
def test_killed_runs_end_bit_for_bit_like_an_unbroken_one(
    tmp_path, methods, method, request, monkeypatch
):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    kills = request.config.getoption("--kills")
    epochs = kills * 3 // 2 + 1
    options = {"train_cfg.max_epochs": epochs, "default_hooks.checkpoint.max_keep_ckpts": 1}
    if method == "mrmae":  # random masks, and gradients that are pending when an epoch ends
        options |= {"model.selection": "random", "optim_wrapper.accumulative_counts": 2}
    process, started, _ = start(methods[method], tmp_path / "unbroken", options)
    process.join()
    per_epoch = (time.time() - started) / epochs

    folder, rng, landed = tmp_path / "killed", random.Random(0), 0
    for attempt in range(kills):
        for stale in folder.glob(".*.partial"):
            stale.unlink()
        process, _, finished = start(methods[method], folder, options)
        time.sleep(rng.uniform(0, 1.2 * per_epoch))
        while attempt % 2 and process.is_alive() and not any(folder.glob(".epoch*.partial")):
            pass  # every other kill waits for a save
        process.kill()
        process.join()
        landed += process.exitcode == -9
        saved = [read_checkpoint(path)["meta"]["epoch"] for path in numbered_checkpoints(folder)]
        assert max(saved, default=0) >= finished.value
    print(f"{method}: {landed} of {kills} kills hit a running process")
    process, _, _ = start(methods[method], folder, options)
    process.join()
    assert (process.exitcode, landed > 0) == (0, True)
    assert_same_training_state(tmp_path / "unbroken", folder)


@pytest.mark.skipif(torch.cuda.is_available(), reason="GPU kernels are not bit-exact")
@pytest.mark.parametrize("method", ["mrmae", "svf", "spcl"])
def test_resuming_with_other_workers_in_a_moved_folder_changes_nothing(tmp_path, methods, method):
    options = {"optim_wrapper.accumulative_counts": 4}
    workers = {"train_dataloader.num_workers": 2, "train_dataloader.persistent_workers": True}
    make_runner(methods[method], tmp_path / "unbroken", {**options, **workers}).train()
    stopped(methods[method], tmp_path / "old", options)
    moved = (tmp_path / "old").rename(tmp_path / "new")
    (moved / "last_checkpoint").write_text("")
    resumed = make_runner(methods[method], moved, {**options, "resume": True})
    resumed.train()
    assert not list(moved.glob("earlier_*"))
    assert_same_training_state(tmp_path / "unbroken", moved)


def test_a_full_disk_leaves_the_last_checkpoint(tmp_path, methods):
    options = {"default_hooks.checkpoint.max_keep_ckpts": 1}
    stopped(methods["svf"], tmp_path, options)
    runner = make_runner(methods["svf"], tmp_path, {**options, "resume": True})
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(
        resource.RLIMIT_FSIZE, ((tmp_path / "epoch_1.pth").stat().st_size // 2, limits[1])
    )
    try:
        with pytest.raises(OSError, match=r"Cannot write .*epoch_2\.pth"):
            runner.train()
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert [path.name for path in tmp_path.glob("*.pth*")] == ["epoch_1.pth"]
    make_runner(methods["svf"], tmp_path, {**options, "resume": True}).train()
    assert latest_checkpoint(tmp_path).name == "epoch_2.pth"


def test_the_best_checkpoint_stays_until_a_better_one_is_whole(tmp_path, methods, monkeypatch):
    class Improving(Hook):
        priority = "HIGH"

        def after_val_epoch(self, runner, metrics):
            metrics["fewshot/mIoU"] = runner.epoch

    def run(**more):
        cfg = load_config(methods["svf"])
        val = dict(val_dataloader=cfg.test_dataloader, val_evaluator=cfg.test_evaluator, val_cfg={})
        options = {key: dict(value, _delete_=True) for key, value in val.items()}
        options |= {"resume": True, "train_cfg.val_interval": 1}
        options |= {"default_hooks.checkpoint.save_best": "fewshot/mIoU", "train_cfg.max_epochs": 3}
        runner = make_runner(methods["svf"], tmp_path, options | more)
        runner.register_hook(Improving())
        runner.train()

    def stop_in_the_second_best(self, target, replace=Path.replace):
        if target.match("best_*_2.pth"):
            raise KeyboardInterrupt
        return replace(self, target)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", stop_in_the_second_best)
        with pytest.raises(KeyboardInterrupt):
            run()
    assert [read_checkpoint(path)["meta"]["epoch"] for path in tmp_path.glob("best_*")] == [1]
    run()
    assert [read_checkpoint(path)["meta"]["epoch"] for path in tmp_path.glob("best_*")] == [3]
    run(resume_from=str(tmp_path / "epoch_2.pth"))
    assert len(list(tmp_path.glob("earlier_*/best_*_3.pth"))) == 1


def test_starting_again_destroys_no_checkpoint(tmp_path, methods):
    make_runner(methods["svf"], tmp_path).train()
    before = {path.name: path.read_bytes() for path in tmp_path.glob("*.pth")}
    make_runner(methods["svf"], tmp_path, {"train_cfg.max_epochs": 1}).train()
    assert {path.name: path.read_bytes() for path in tmp_path.glob("earlier_*/*.pth")} == before
    assert latest_checkpoint(tmp_path).name == "epoch_1.pth"

    first = (tmp_path / "epoch_1.pth").read_bytes()
    (elsewhere,) = tmp_path.glob("earlier_*/epoch_1.pth")
    options = {"resume_from": str(elsewhere), "default_hooks.checkpoint.max_keep_ckpts": 1}
    make_runner(methods["svf"], tmp_path, options).train()
    assert first in [path.read_bytes() for path in tmp_path.glob("earlier_*/*.pth")]


@pytest.mark.parametrize(
    ("saving", "resuming", "cause"),
    [
        ({}, {"optim_wrapper.optimizer.lr": 1e-5}, "optimizer.lr was 0.001 and is now 1e-05"),
        (dict(save_optimizer=False), {}, "no training state"),
        (dict(save_param_scheduler=False), {}, "no training state of the learning-rate schedule"),
    ],
)
def test_a_resume_that_would_differ_is_refused(tmp_path, methods, saving, resuming, cause):
    stopped(methods["svf"], tmp_path, {"default_hooks.checkpoint": saving})
    with pytest.raises(ValueError, match=f"Cannot resume: .*{cause}"):
        make_runner(methods["svf"], tmp_path, {**resuming, "resume": True}).train()


def test_resuming_reads_no_draw_sample_the_finished_epochs(tmp_path, methods):
    options = {"default_hooks.checkpoint.out_dir": str(tmp_path / "elsewhere")}
    stopped(methods["mrmae"], tmp_path, options)
    runner, read = make_runner(methods["mrmae"], tmp_path, {**options, "resume": True}), []
    steps = runner.train_dataloader.dataset.pipeline.transforms
    steps.insert(0, lambda sample: read.append(sample["img_path"]) or sample)
    runner.train()
    assert len(read) == len(set(read)) == 24


@pytest.mark.parametrize("method", ["mrmae", "svf", "spcl"])
def test_resume_starts_from_load_from_until_there_is_a_checkpoint(
    tmp_path, methods, method, monkeypatch
):
    monkeypatch.setattr(sys, "argv", [])
    stopped(methods[method], tmp_path / "other", {"randomness.seed": 5})
    still = {"optim_wrapper.optimizer.lr": 0, "train_cfg.max_epochs": 1, "log_level": "INFO"}
    load_config(methods[method], still).dump(tmp_path / "still.py")
    command = [f"{tmp_path}/still.py", "--resume", f"--work-dir={tmp_path}/run"]
    command += ["--cfg-options", f"load_from={tmp_path}/other"]
    run_toolbox_script("train", command)
    start, end = read_weights(tmp_path / "other"), read_weights(tmp_path / "run")
    trained = [key for key in start if key.endswith("weight")]
    assert_same_tensors({key: start[key] for key in trained}, {key: end[key] for key in trained})
    saved = (tmp_path / "run/epoch_1.pth").read_bytes()
    run_toolbox_script("train", command)
    assert [path.read_bytes() for path in (tmp_path / "run").rglob("*.pth")] == [saved]


def test_a_checkpoint_runs_code_only_if_it_is_trusted(tmp_path, methods):
    class MakesFolder:
        def __reduce__(self):
            return os.makedirs, (str(tmp_path / "made"), 0o777, True)

    stopped(methods["svf"], tmp_path)
    path = tmp_path / "epoch_1.pth"
    torch.save({"state_dict": read_weights(path), "extra": MakesFolder()}, path)
    for options, task in (({"resume": True}, "train"), ({"load_from": str(path)}, "test")):
        with pytest.raises(ValueError, match="unsafe to load"):
            getattr(make_runner(methods["svf"], tmp_path, options), task)()
    assert not (tmp_path / "made").exists()
    make_runner(methods["svf"], tmp_path, {"load_from": str(path), "trust_checkpoint": True}).test()
    assert (tmp_path / "made").exists()
