"""Jobs that meet in one folder, and ranks that share no disk."""

import os
import signal
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch
from mmengine.hooks import Hook

from mmext.data.results import new_results
from mmext.engine.launch import run_toolbox_script
from mmext.engine.patches import use_cpu
from mmext.io.checkpoints import numbered_checkpoints
from mmext.io.writing import locked, new_file
from tests.helpers import (
    PROCESSES,
    assert_same_training_state,
    free_port,
    load_config,
    make_runner,
)


def train_until_killed(config, folder, started):
    class Wait(Hook):
        def before_train_iter(self, runner, **_):
            if runner.epoch:
                started.set()
                time.sleep(600)

    runner = make_runner(config, folder, {"train_dataloader.num_workers": 1})
    runner.register_hook(Wait())
    runner.train()


def test_a_second_training_stops_at_once_and_a_kill_leaves_no_lock(tmp_path, methods, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["train.py"])
    late = make_runner(methods["svf"], tmp_path, {"resume": True})
    started = PROCESSES.Event()
    first = PROCESSES.Process(target=train_until_killed, args=(methods["svf"], tmp_path, started))
    first.start()
    try:
        assert started.wait(120)
        before = {path: path.stat().st_size for path in tmp_path.rglob("*")}
        with pytest.raises(FileExistsError, match="Another job is writing"):
            run_toolbox_script("train", [str(methods["svf"]), f"--work-dir={tmp_path}"])
        assert {path: path.stat().st_size for path in tmp_path.rglob("*")} == before
        with pytest.raises(FileExistsError, match="Another job is writing"):
            late.train()
        assert make_runner(methods["svf"], tmp_path, {"load_from": str(tmp_path)}).test()
    finally:
        first.kill()  # its worker lives on for some seconds
        first.join()
    with pytest.raises(FileExistsError, match=r"just written .*epoch_1\.pth"):
        late.train()  # it saw no checkpoint, and would start over
    make_runner(methods["svf"], tmp_path, {"resume": True}).train()
    assert [path.stem for path in numbered_checkpoints(tmp_path)] == ["epoch_1", "epoch_2"]


def test_results_and_single_files_have_one_writer(tmp_path, methods):
    def enter(context):
        with context:
            pass

    tester = make_runner(
        methods["svf"], tmp_path, {"test_evaluator.output_dir": str(tmp_path / "out")}
    )
    with ThreadPoolExecutor(1) as other, new_file(tmp_path / "a.onnx") as file:
        file.write_text("first")
        with new_results(tmp_path / "out", "embed", []) as stage:
            (stage / "mine").write_text("first")
            for context in (
                new_results(tmp_path / "out", "embed", []),
                locked(tmp_path / "out/../out"),
                new_file(tmp_path / "a.onnx"),
            ):
                assert "Another job" in str(other.submit(enter, context).exception())
            assert "Another job" in str(other.submit(tester.test).exception())
    assert (tmp_path / "out/mine").read_text() == (tmp_path / "a.onnx").read_text() == "first"


class TerminateOneRank(Hook):
    """All stop a step later, which is the second epoch's first."""

    def after_train_iter(self, runner, **_):
        if runner.rank == 1 and runner.iter + 1 == len(runner.train_dataloader):
            os.kill(os.getpid(), signal.SIGTERM)


def node(rank, port, disk, configs):
    """One machine of two. Relative paths stand for its own disk."""
    use_cpu()
    os.chdir(disk)
    place = dict(RANK=rank, LOCAL_RANK=0, WORLD_SIZE=2, MASTER_ADDR="127.0.0.1", MASTER_PORT=port)
    os.environ.update({key: str(value) for key, value in place.items()})
    for config in configs:
        cfg = load_config(config)
        options = {
            "launcher": "pytorch",
            "env_cfg.dist_cfg.timeout": 120,
            "model_wrapper_cfg": dict(type="MMDistributedDataParallel", bucket_cap_mb=1),
            "train_cfg.val_interval": 2,
            "val_dataloader": dict(cfg.test_dataloader, _delete_=True),
            "val_evaluator": dict(cfg.test_evaluator, _delete_=True),
            "val_cfg": dict(_delete_=True),
            "resume": True,
        }
        if cfg.model.type != "SpCL":
            options["train_dataloader.batch_size"] = cfg.train_dataloader.batch_size // 2
            options["sync_bn"] = "torch"  # none of their BN layers trains
        make_runner(config, f"whole/{config.stem}", options).train()
        runner = make_runner(config, f"broken/{config.stem}", options)
        runner.register_hook(TerminateOneRank())
        with pytest.raises(SystemExit):
            runner.train()
        make_runner(config, f"broken/{config.stem}", options).train()
        with pytest.raises(ValueError, match=r"Cannot resume: .*randomness\.seed"):
            make_runner(config, f"broken/{config.stem}", {**options, "randomness.seed": 99})
    with pytest.raises(ValueError, match=r"model_wrapper_cfg\.type=DataParallel"):
        make_runner(config, "other", {**options, "model_wrapper_cfg": dict(type="DataParallel")})
    with pytest.raises((ValueError, FileNotFoundError), match="No checkpoint at absent"):
        make_runner(config, "other", {**options, "load_from": "absent"})
    torch.distributed.destroy_process_group()


def test_two_machines_validate_stop_and_resume_without_a_shared_disk(tmp_path, methods):
    configs, port = [methods[name] for name in ("mrmae", "svf", "spcl_beyond")], free_port()
    nodes = []
    for rank in (0, 1):
        (disk := tmp_path / str(rank)).mkdir()
        nodes.append(PROCESSES.Process(target=node, args=(rank, port, disk, configs)))
        nodes[-1].start()
    for process in nodes:
        process.join()
    assert [process.exitcode for process in nodes] == [0, 0]
    assert not list(Path(tmp_path, "1").rglob("*.pth"))
    for config in configs:
        assert_same_training_state(
            *(tmp_path / "0" / run / config.stem for run in ("whole", "broken"))
        )
