"""Several CPU processes, joined by gloo, against one."""

import json
import subprocess
import sys

import pytest
import torch
from torch.testing import assert_close

from tests.helpers import REPO, free_port, make_runner, run_script
from tests.shared.ranks import train_and_test


@pytest.fixture(autouse=True)
def _on_the_cpu(monkeypatch):
    """A GPU's convs round to TF32, which in four steps moves SpCL's memory by 0.01 or more."""
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    monkeypatch.setattr("mmengine.device.utils.DEVICE", "cpu")  # chosen on import


@pytest.fixture(scope="module")
def two(tmp_path_factory, methods):
    folder = tmp_path_factory.mktemp("two")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CUDA_VISIBLE_DEVICES", "")
        launch = ["-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1"]
        run_script(
            *launch,
            f"--master-port={free_port()}",
            "-m",
            "tests.shared.ranks",
            folder,
            *methods.values(),
        )
    return folder


@pytest.mark.parametrize("method", ["mrmae", "svf", "spcl", "spcl_beyond"])
def test_two_processes_take_the_same_steps_as_one(tmp_path, methods, two, method):
    (first, scores), (second, _) = (torch.load(two / method / f"rank{i}.pt") for i in (0, 1))
    assert_close(first, second, rtol=0, atol=0)
    assert_close(first, train_and_test(methods[method], tmp_path)[0], rtol=1e-3, atol=1e-4)
    alone = make_runner(methods[method], tmp_path, {"load_from": str(two / method)}).test()
    assert scores == pytest.approx(alone, abs=0.01)


def test_the_shell_scripts_with_an_uneven_split(tmp_path, methods, monkeypatch):
    def script(name, *args):
        monkeypatch.setenv("PORT", str(free_port()))
        command = ["bash", REPO / f"tools/dist_{name}.sh", methods["svf"], *args]
        options = ["--work-dir", tmp_path, "--cfg-options", "test_dataloader.dataset.episodes=7"]
        subprocess.run([*command, *options], check=True)

    monkeypatch.setenv("PYTHON", sys.executable)
    script("train", "2", "--resume")
    script("test", tmp_path, "2", "--out", tmp_path / "two")
    options = {
        "test_dataloader.dataset.episodes": 7,
        "test_evaluator.output_dir": f"{tmp_path}/one",
    }
    make_runner(methods["svf"], tmp_path, {**options, "load_from": str(tmp_path)}).test()
    one, both = (
        json.loads((tmp_path / name / "episodes.json").read_text()) for name in ("one", "two")
    )
    assert len(both["episodes"]) == 7
    assert one == both


def test_accumulated_batches_take_the_step_of_one_large_batch(tmp_path, methods):
    states = []
    for batch, count in ((8, 1), (4, 2)):
        options = {
            "model.mimic_weight": 0,  # its head starts from the first batch, whatever its size
            "train_dataloader.batch_size": batch,
            "param_scheduler": None,
            "optim_wrapper.accumulative_counts": count,
            "optim_wrapper.optimizer": dict(_delete_=True, type="SGD", lr=0.1, weight_decay=0),
        }
        states.append(
            make_runner(methods["mrmae"], tmp_path / str(batch), options).train().state_dict()
        )
    assert_close(*states, rtol=1e-4, atol=1e-5)
