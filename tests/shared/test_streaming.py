"""Decoding, computing and finishing at once, on one device or several."""

import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn
from torch.testing import assert_close

from mmext import cores
from mmext.data.images import Rendering
from mmext.data.reader import Reader
from mmext.inference import batching, devices, streaming
from mmext.inference.devices import Replica, settled_precision
from mmext.inference.streaming import Stream

CPU = torch.device("cpu")


@pytest.fixture(autouse=True)
def four_cores(monkeypatch):
    monkeypatch.setattr(cores.joblib, "cpu_count", lambda: 4)


@pytest.fixture
def files(tmp_path):
    """Each image is filled with its position."""
    paths = [tmp_path / f"{i}.png" for i in range(40)]
    for i, path in enumerate(paths):
        Image.new("L", (10, 10), i).save(path)
    return paths


def replica(precision="fp32"):
    return Replica(nn.Identity(), nn.Identity(), list, CPU, precision)


def run(items, count=1, size=3, reader=None, sources=None, **steps):
    usual = dict(read=None, prepare=lambda x: x[0, 0, 0], compute=lambda _, x: x, finish=None)
    stream = Stream(items, sources or items, reader or Reader(Rendering()), **usual | steps)
    return stream.run([replica() for _ in range(count)], size)


def our_threads():
    return [thread for thread in threading.enumerate() if thread.name.startswith("mmext")]


@pytest.mark.parametrize("count", [1, 3])
def test_results_and_problems_keep_their_order_when_later_ones_end_first(files, count):
    reader, overtaken, used = Reader(Rendering(), skips=True), threading.Event(), set()
    bad = [0, 3, 4, 5]
    for i in bad:
        files[i].write_text("no image")

    def read(path):
        if path == files[7]:
            overtaken.set()
        assert path != files[0] or overtaken.wait(60)
        return reader.read(path)

    def compute(own, samples):
        used.add((id(own), torch.is_grad_enabled()))
        return [2 * int(value) for value in samples]

    found = run(files, count, reader=reader, read=read, compute=compute, finish=lambda i, x: x + i)
    assert list(found) == [(i, 3 * i) for i in range(40) if i not in bad]
    assert list(reader.problems) == [str(files[i]) for i in bad]
    assert [grad for _, grad in used] == [False] * count


@pytest.mark.parametrize("count", [1, 2])
def test_an_error_comes_after_the_results_before_it(files, count):
    files[4].write_text("no image")
    found = run(files, count)
    assert [next(found)[0] for _ in range(4)] == [0, 1, 2, 3]
    with pytest.raises(ValueError, match=r"Cannot read .*4\.png"):
        next(found)
    assert not our_threads()


def test_only_files_that_cannot_be_read_are_skipped(files):
    reader = Reader(Rendering(), skips=True)
    with pytest.raises(ValueError, match="does not say what is black"):
        list(run([np.full((4, 4), 1e4)], reader=reader))
    with pytest.raises(ValueError, match="invalid literal"):
        list(run(files, reader=reader, prepare=lambda _: int("slip")))


def test_decoding_and_finishing_go_on_during_a_batch(files):
    decoded, computing = threading.Event(), threading.Event()

    def prepare(image):
        if (value := image[0, 0, 0]) == 3:
            decoded.set()
        return value

    def compute(_, samples):
        if samples[0] == 3:
            computing.set()
        return [decoded.wait(60)] * len(samples)

    found = run(files, prepare=prepare, compute=compute, finish=lambda _, x: x & computing.wait(60))
    assert all(result for _, result in found)


@pytest.mark.parametrize("count", [1, 2])
def test_a_huge_image_is_in_memory_alone(files, monkeypatch, count):
    for module in (batching, streaming):
        monkeypatch.setattr(module, "BATCH_PIXELS", 250)
    monkeypatch.setattr(streaming, "_PIXELS_PER_CORE", 150)
    for i in (7, 8, 20):
        Image.new("L", (100, 100), i).save(files[i])
    held, totals = {}, []

    def prepare(image):
        held[image[0, 0, 0]] = image[..., 0].size
        totals.append(sum(held.copy().values()))

    for position, _ in run(files, count, prepare=prepare):
        del held[position]
    assert [total for total in totals if total > 600] == [10_000] * 3


def test_the_boxes_of_a_frame_go_to_one_thread_and_count_once(files):
    plan = batching.plan_batches([files[0]] * 3 + [files[1]] * 3 + [np.zeros((5, 4, 3))], 4)
    assert [(batch.runs, batch.pixels) for batch in plan] == [
        ([[0, 1, 2], [3]], 200),
        ([[4, 5], [6]], 120),
    ]


@pytest.mark.parametrize("count", [1, 2])
def test_a_dropped_iterator_stops_its_threads(files, count):
    seen = []
    found = run(files, count, prepare=seen.append)
    next(found)
    assert our_threads()
    del found
    assert not our_threads()
    assert len(seen) <= 18


def test_ctrl_c_stops_the_threads(files):
    def compute(_, samples):
        signal.raise_signal(signal.SIGINT)

    usual = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            list(run(files, compute=compute))
    finally:
        signal.signal(signal.SIGINT, usual)
    assert not our_threads()


def test_a_program_ends_with_an_iterator_half_used():
    code = "from mmext.cores import in_order; next(kept := in_order(abs, range(10**9)))"
    subprocess.run(
        [sys.executable, "-c", code], check=True, timeout=60, cwd=Path(__file__).parents[2]
    )


def test_threads_may_stream_the_same_unloaded_image(tmp_path):
    Image.effect_noise((300, 300), 50).save(path := tmp_path / "a.jpg")
    expected, image = np.asarray(Image.open(path)).sum(), Image.open(path)
    with ThreadPoolExecutor(2) as pool:
        found = pool.map(lambda _: list(run([image] * 4, prepare=np.sum)), range(2))
    assert {total for results in found for _, total in results} == {3 * expected}


def test_ranks_on_one_host_share_its_cores(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    for ranks, share in (("1", 4), ("2", 2), ("8", 1)):
        monkeypatch.setenv("LOCAL_WORLD_SIZE", ranks)
        assert cores.usable_cores() == share


def test_only_known_layers_get_the_channels_last():
    class Flattening(nn.Module):
        def forward(self, x):
            return x.view(len(x), -1)

    def batch(model):
        own = Replica(model, nn.Identity(), lambda x: dict(inputs=torch.stack(x)), CPU, "fp32")
        return own.batch([torch.rand(3, 4, 4)] * 2)

    assert batch(nn.Conv2d(3, 1, 1)).is_contiguous(memory_format=torch.channels_last)
    model = nn.Sequential(Flattening())
    assert model(batch(model)).shape == (2, 48)


def test_mixed_precision_returns_fp32():
    x = torch.randn(4, 8)
    product, (order,) = replica("bf16").mixed(lambda x: (x @ x.T, [x.argmax()]), x)
    assert_close(product, (x.bfloat16() @ x.bfloat16().T).float())
    assert order.dtype == torch.int64


def test_an_overflow_is_redone_in_fp32(monkeypatch):
    """Not every supported torch has fp16 on a CPU, so bf16 stands in for it."""
    monkeypatch.setitem(devices._HALVES, "fp16", torch.bfloat16)
    largest = torch.full((1, 1), torch.finfo(torch.float32).max)  # infinite in bf16
    found = replica("fp16").mixed(lambda x: dict(y=x @ torch.ones(1, 1)), largest)
    assert found["y"] == largest


@pytest.mark.parametrize(
    ("cards", "expected"),
    [
        ([("H100", 9)], "bf16"),
        ([("T4", 7)], "fp16"),
        ([("P100", 6)], "fp32"),
        ([("GTX 1660", 7)], "fp32"),
        ([("V100", 7), ("P100", 6)], "fp32"),
    ],
)
def test_precision_follows_the_weakest_gpu(monkeypatch, cards, expected):
    def card(device=None):
        return cards[device.index if device else 0]

    monkeypatch.setattr(torch.cuda, "device", lambda _: torch.no_grad())
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda device: card(device)[0])
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda *d: (card(*d)[1], 0))
    gpus = [torch.device("cuda", i) for i in range(len(cards))]
    assert settled_precision("auto", gpus) == expected
    assert settled_precision("fp32", gpus) == settled_precision("auto", [*gpus, CPU]) == "fp32"


def test_spare_gpus_are_idle_and_of_the_same_make(monkeypatch):
    names, free = ["A", "A", "B", "A", "A"], [9, 9, 9, 3, 10]
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 5)
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda index: names[index])
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda index: (free[index], 10))
    monkeypatch.delenv("LOCAL_RANK", raising=False)
    assert [gpu.index for gpu in devices.spare_gpus(torch.device("cuda:1"))] == [0, 4]
    monkeypatch.setenv("LOCAL_RANK", "1")
    assert not devices.spare_gpus(torch.device("cuda:1"))
