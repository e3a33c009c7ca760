"""The GPU's benchmarks, rehearsed at small sizes."""

import json
import os
import time

import pytest
import torch

from benchmarks import jobs, rows, table
from benchmarks.spcl_step import ReferenceSpCL
from mmext.compat import IS_RECENT_TORCH
from tests.helpers import assert_all_get_gradients


@pytest.fixture
def session(tmp_path, monkeypatch, on_cpu):
    """Measures in this process, which has the imports already, and compiles nothing."""

    def call(worker, deadline, function, *args):
        try:
            return function(*args)
        except ZeroDivisionError as error:
            return dict(error=str(error))

    monkeypatch.setattr(jobs.Worker, "call", call)
    monkeypatch.setattr(torch.backends.cudnn, "benchmark", False)
    monkeypatch.setattr(torch, "compile", lambda function, **_: function)
    monkeypatch.setenv("TORCHINDUCTOR_COMPILE_THREADS", "1")
    return lambda only: table.Session("cpu", True, only, 5, tmp_path / "out.json")


def results(session):
    return json.loads(session.out.read_text())["results"]


def test_the_table_has_each_column_and_outlives_a_failure(session, monkeypatch, capsys):
    build = rows._STEPS["svf_backbone"]
    monkeypatch.setitem(
        rows._STEPS, "svf_backbone", lambda ours, *a: 1 / (not ours) and build(ours, *a)
    )
    own = session("svf")
    assert not own.table()
    step, iteration = results(own)["svf_backbone"], results(own)["svf"]
    assert step["mmext, plain"] == dict(error="division by zero")
    for cell in (step["reference"], step["reference, compiled"], *iteration.values()):
        assert cell["ms"] > 0
        assert cell["gb"] > 0
        assert cell["warnings"] == []
    assert not iteration["mmext, plain"]["acceleration"]
    assert ("compiled blocks" in iteration["mmext, accelerated"]["acceleration"]) == IS_RECENT_TORCH
    assert " GB | failed | failed | 24 ms |" in capsys.readouterr().out


@pytest.mark.parametrize("row", ["convmae", "detection"])
@pytest.mark.parametrize("ours", [False, True])
def test_the_other_steps_run(session, tmp_path, row, ours):
    assert rows.cell(row, ours, False, True, tmp_path, True, "cpu")["ms"] > 0


def test_the_re_id_reference_trains_its_whole_backbone():
    model = ReferenceSpCL("resnet18.tv_in1k", rows=34)
    model(torch.randn(4, 3, 32, 16), torch.arange(4)).backward()
    assert_all_get_gradients(model)


def test_the_check_tells_a_wrong_step_from_a_right_one(session, monkeypatch):
    own = session("MR-MAE")
    assert own.check()
    assert results(own)["MR-MAE"]["gap"] < 1e-3
    monkeypatch.setattr("mmext.engine.accelerator._with_channels_last", lambda x: x.flip(-1))
    own = session("ConvMAE")
    assert not own.check()
    assert "without channels-last" in results(own)["ConvMAE"]["warnings"][0]


def test_a_worker_outlives_an_error_a_crash_and_a_hang(monkeypatch):
    worker, later = jobs.Worker(), time.monotonic() + 300
    assert "ValueError" in worker.call(later, int, "x")["error"]
    assert worker.call(later, os._exit, 1) == dict(error="the process has died")
    assert worker.call(later, dict, [("ms", 1)]) == dict(ms=1)
    monkeypatch.setattr(jobs, "_GRACE", 0)
    assert worker.call(time.monotonic() + 0.05, time.sleep, 300) == dict(error="out of time")
