"""Batches that are finished on the device, against those of the loader's workers."""

import io
import logging
import os
import random

import numpy as np
import pytest
import simplejpeg
import torch
from mmengine.hooks import Hook
from mmengine.registry import DefaultScope
from PIL import Image, ImageCms
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode

from mmext.compat import DECODES_JPEGS_IN_BATCHES
from mmext.data.jpegs import PlainJpegs
from mmext.data.resampling import cut_out, resize
from mmext.engine.feeding import FedLoader, fed
from mmext.engine.feeds import feed_for
from mmext.engine.loaders import build_loader
from mmext.engine.patches import use_cpu
from mmext.engine.settings import resolve
from tests.helpers import (
    DEVICES,
    PROCESSES,
    assert_same_training_state,
    free_port,
    load_config,
    make_runner,
)
from tests.mrmae.small import PRETRAIN
from tests.shared.test_resume import Terminate
from tests.spcl import small as spcl

LOG = logging.getLogger("feeding")
PHOTO_DEVICES = DEVICES if DECODES_JPEGS_IN_BATCHES else ["cpu"]


def photo(seed, size=(150, 110)):
    """Patches of colour, with a grain that shows aliasing and any shift."""
    rng = np.random.default_rng(seed)
    colours = Image.fromarray(rng.integers(256, size=(4, 5, 3), dtype=np.uint8)).resize(size)
    grain = rng.integers(-40, 40, (*size[::-1], 1))
    return Image.fromarray(np.clip(np.asarray(colours) + grain, 0, 255).astype(np.uint8))


def encoded(image, format="JPEG", **options):
    image.save(file := io.BytesIO(), format, **options)
    return file.getvalue()


def turned(turn):
    exif = Image.Exif()
    exif[0x0112] = turn
    return exif


SOUND = encoded(photo(0))
HALF = len(SOUND) // 2
FRAME = SOUND.index(b"\xff\xc0")
PLAIN = {
    **{f"turn{n}.jpg": encoded(photo(n), exif=turned(n)) for n in range(10)},
    **{f"chroma{n}.jpg": encoded(photo(n, (61, 203)), subsampling=n) for n in range(3)},
    "large.jpg": encoded(photo(1, (700, 520))),
    "icc.jpg": encoded(
        photo(2), icc_profile=ImageCms.ImageCmsProfile(ImageCms.createProfile("LAB")).tobytes()
    ),
    "xmp.jpg": encoded(photo(3), xmp=b'<x tiff:Orientation="6"/>'),
    "phone.jpg": encoded(photo(4), "MPO", save_all=True, append_images=[photo(5)]),
    "video.jpg": SOUND + b"ftypmp4\xff\xd9",
    "restarts.jpg": encoded(photo(6), restart_marker_rows=1),
    "jpeg.png": SOUND,
}
UNUSUAL = {
    "grey.jpg": encoded(photo(1).convert("L")),
    "cmyk.jpg": encoded(photo(2).convert("CMYK")),
    "rgb.jpg": encoded(photo(3), keep_rgb=True),
    "progressive.jpg": encoded(photo(4), progressive=True),
    "png.jpg": encoded(photo(5), "PNG"),
    "clear.png": encoded(Image.merge("RGBA", [*photo(6).split(), photo(7).split()[0]]), "PNG"),
    "wide.png": encoded(Image.fromarray(np.asarray(photo(8), np.uint16)[..., 0] * 16), "PNG"),
    "ends_early.jpg": SOUND[:HALF] + b"\xff\xd9",
    "hole.jpg": SOUND[:HALF] + SOUND[HALF + 512 :],
}
UNREADABLE = {
    "truncated.jpg": SOUND[:HALF],
    "12_bits.jpg": SOUND[: FRAME + 4] + b"\x0c" + SOUND[FRAME + 5 :],
    "huge.jpg": SOUND[: FRAME + 5] + b"\x7f\xff" * 2 + SOUND[FRAME + 9 :],
    "text.jpg": b"<html>",
}


def write(folder, files):
    folder.mkdir(parents=True, exist_ok=True)
    for name, content in files.items():
        (folder / name).write_bytes(content)
    return folder


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    root = tmp_path_factory.mktemp("photos")
    write(root / "plain", PLAIN)
    write(root / "unusual", UNUSUAL)
    return root


def photo_loader(root, change=lambda steps: None, **options):
    cfg = load_config(PRETRAIN).train_dataloader
    cfg.dataset.update(data_root=str(root), split="all", with_label=root.name.startswith("photos"))
    cfg.dataset.pipeline[1].scale = (48, 40)
    change(cfg.dataset.pipeline)
    cfg.update(batch_size=10, drop_last=False, pin_memory=False, num_workers=0)
    cfg.update(persistent_workers=False)
    cfg.update(options)
    with DefaultScope.overwrite_default_scope("mmpretrain"):
        return build_loader(cfg, seed=3)


def unchecked(loader, device):
    """A GPU may well lose the race against the workers on such small files."""
    device = torch.empty(0, device=device).device
    return FedLoader(loader, feed_for(loader.dataset.dataset, loader, device))


def fields(batch, unused=()):
    samples = [sample.cpu().to_dict() for sample in batch["data_samples"]]
    return [{key: str(each[key]) for key in each if key not in unused} for each in samples]


def assert_same_photos(batch, expected, device="cpu"):
    assert fields(batch) == fields(expected)
    assert (batch["inputs"].dtype, batch["inputs"].device.type) == (torch.uint8, device)
    errors = (batch["inputs"].cpu().float() - expected["inputs"]).abs()
    for error, sample in zip(errors, batch["data_samples"], strict=True):
        if "unusual" in sample.img_path:
            assert not error.any()
        elif device == "cpu":
            assert error.max() <= 2
            assert error.mean() < 0.02
        else:
            assert error.mean() < 3


def assert_same_crops(batch, expected, device=None):
    assert torch.equal(batch["inputs"].cpu(), expected["inputs"])
    unused = ("gt_label", "ori_shape")
    assert fields(batch, unused) == fields(expected, unused)


def test_only_plain_jpegs_are_left_to_the_device(tmp_path):
    files = PLAIN | UNUSUAL | UNREADABLE
    write(tmp_path, files)
    jpegs = PlainJpegs(1)
    read = {name: jpegs.read(str(tmp_path / name), 0) for name in files}
    assert {name for name in files if read[name]} == set(PLAIN)
    assert read["video.jpg"].content == SOUND


def test_a_file_is_searched_for_damage_once_until_it_changes(tmp_path, monkeypatch):
    jpegs, path, calls, decode = PlainJpegs(1), tmp_path / "a.jpg", [], simplejpeg.decode_jpeg
    monkeypatch.setattr(simplejpeg, "decode_jpeg", lambda *a, **k: calls.append(decode(*a, **k)))
    path.write_bytes(SOUND)
    assert jpegs.read(str(path), 0) == jpegs.read(str(path), 0) is not None
    assert len(calls) == 1
    path.write_bytes(UNUSUAL["hole.jpg"])
    assert jpegs.read(str(path), 0) is None


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16][: 1 + DECODES_JPEGS_IN_BATCHES])
def test_crops_are_resized_as_pillow_does(device, dtype):
    rng = np.random.default_rng(0)
    images = [255 * rng.integers(2, size=(h, 90, 3), dtype=np.uint8) for h in (300, 7, 40, 50, 9)]
    boxes = np.array(
        [[3, 9, 290, 77], [6, 89, 1, 1], [4, 5, 24, 16], [0, 0, 50, 90], [4, 85, 5, 5]]
    )
    mirrored = np.array([[0, 1], [0, 0], [1, 1], [1, 0], [0, 0]], bool)
    tensors = [torch.from_numpy(image).permute(2, 0, 1).to(device) for image in images]
    found = resize(cut_out(tensors, boxes), boxes[:, 2:], mirrored, (24, 16), dtype).cpu().numpy()
    for result, image, (y, x, h, w), axes in zip(found, images, boxes, mirrored, strict=True):
        crop = Image.fromarray(image[y : y + h, x : x + w])
        expected = np.flip(crop.resize((16, 24), Image.BICUBIC), tuple(np.flatnonzero(axes)))
        errors = np.abs(result - expected.astype(int))
        assert errors.max() <= (0 if (h, w) == (24, 16) else 2)
        assert errors.mean() < 0.15


@pytest.mark.parametrize("device", PHOTO_DEVICES)
@pytest.mark.parametrize("options", [{}, dict(num_workers=2, persistent_workers=True)])
def test_photos_are_the_workers(photos, device, options):
    loader, faster = photo_loader(photos), unchecked(photo_loader(photos, **options), device)
    if options:
        faster.feed.most_pixels = 3 * 150**2
    for epoch in range(2):
        loader.sampler.set_epoch(epoch)
        faster.sampler.set_epoch(epoch)
        for batch, expected in zip(faster, loader, strict=True):
            assert_same_photos(batch, expected, device)


@pytest.mark.parametrize("name", UNREADABLE)
def test_an_unreadable_file_gives_the_workers_error(tmp_path, name):
    loader = photo_loader(write(tmp_path, {"a.jpg": SOUND, name: UNREADABLE[name]}))
    errors = []
    for read in (list, lambda _: list(unchecked(loader, "cpu")), lambda _: fed(loader, "cpu", LOG)):
        with pytest.raises(ValueError, match=name) as error:
            read(loader)
        errors.append(str(error.value))
    assert len(set(errors)) == 1


@pytest.mark.parametrize(
    "change",
    [
        lambda steps: steps[0].update(to_float32=True) or steps[1].update(backend="cv2"),
        lambda steps: steps[1].update(interpolation="bilinear"),
        lambda steps: steps[2].update(direction="vertical"),
        lambda steps: steps.insert(3, dict(type="RandomGrayscale", prob=0.001)),
    ],
)
def test_another_pipeline_stays_in_the_workers(photos, change, caplog):
    loader = photo_loader(photos, change)
    with caplog.at_level(logging.INFO):
        assert fed(loader, "cpu", LOG) is loader
    assert "this pipeline cannot run on the device" in caplog.text


def _fails(*args):
    raise RuntimeError("not compiled with nvJPEG")


@pytest.mark.parametrize(
    ("name", "fault", "reason"),
    [
        ("decode_jpegs", _fails, "not compiled with nvJPEG"),
        ("resize", lambda *args: resize(*args).flip(-1), "differs from the workers'"),
        ("resize", lambda *args: resize(*args).roll(2, 1), "differs from the workers'"),
    ],
)
def test_the_check_falls_back_with_the_reason(photos, monkeypatch, caplog, name, fault, reason):
    monkeypatch.setattr(f"mmext_mrmae.datasets.feed.{name}", fault)
    loader = photo_loader(photos)
    assert fed(loader, "cpu", LOG) is loader
    assert reason in caplog.text


def test_the_check_allows_a_decoder_that_repeats_colour_samples(photos, monkeypatch):
    def decode(files, device):
        images = [simplejpeg.decode_jpeg(file.numpy(), fastupsample=True) for file in files]
        return [torch.from_numpy(image).permute(2, 0, 1) for image in images]

    monkeypatch.setattr("mmext_mrmae.datasets.feed.decode_jpegs", decode)
    assert isinstance(fed(photo_loader(photos), "cpu", LOG), FedLoader)


def test_files_that_would_fill_the_shared_memory_stay_in_the_workers(photos, caplog):
    loader = photo_loader(photos, num_workers=1, prefetch_factor=10**9)
    with caplog.at_level(logging.INFO):
        assert fed(loader, "cpu", LOG) is loader
    assert "MB in /dev/shm" in caplog.text


def test_a_folder_without_plain_jpegs_stays_in_the_workers(photos):
    loader = photo_loader(photos / "unusual")
    assert fed(loader, "cpu", LOG) is loader


class Kernels(TorchDispatchMode):
    count = 0

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        self.count += not operation.is_view
        return operation(*args, **(kwargs or {}))


def test_resizing_takes_as_many_kernels_for_any_batch():
    counts = []
    for count in (2, 40):
        images, boxes = [torch.zeros(3, 9, 9).byte()] * count, np.array([[0, 0, 8, 8]] * count)
        with Kernels() as kernels:
            resize(
                cut_out(images, boxes), boxes[:, 2:], np.zeros((count, 2)), (4, 4), torch.float32
            )
        counts.append(kernels.count)
    assert counts[0] == counts[1] < 110


@pytest.mark.skipif(not (torch.cuda.is_available() and DECODES_JPEGS_IN_BATCHES), reason="no GPU")
def test_decoding_spares_the_memory_that_queued_kernels_read(photos):
    faster, busy = unchecked(photo_loader(photos), "cuda"), torch.eye(8192, device="cuda")
    expected, found = [batch["inputs"].sum().item() for batch in faster], []
    for _ in range(10):
        for batch in faster:
            for _ in range(3):
                busy = busy @ busy
            found.append(batch["inputs"].sum())
    assert [total.item() for total in found] == 10 * expected


def random_states():
    return random.getstate(), np.random.get_state()[1].tolist(), torch.get_rng_state().tolist()


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("fits", [True, False])
def test_crops_are_exactly_the_workers(tmp_path, methods, monkeypatch, device, fits):
    if not fits:
        monkeypatch.setattr("mmext_spcl.datasets.feed.free_bytes", lambda device: 1000)
    options = {"train_dataloader.sampler.iterations": 6, "train_dataloader.num_workers": int(fits)}
    loader = make_runner(methods["spcl"], tmp_path, options).train_dataloader
    before = random_states()
    faster = fed(loader, device, LOG)
    assert random_states() == before
    assert isinstance(faster, FedLoader)
    if fits:
        plain = torch.stack([loader.dataset[i]["inputs"] for i in range(len(loader.dataset))])
        assert torch.equal(faster.crops.cpu(), plain)
    else:
        assert faster.crops is None
    for batch, expected in zip(faster, loader, strict=True):
        assert_same_crops(batch, expected)


def test_boxes_in_frames_are_kept_as_crops(tmp_path):
    rows = [
        f"{name},{x},{2 * x},{x + 30},{x + 70}" for name in ("a.jpg", "b.png") for x in range(8)
    ]
    table = "\n".join(["path,x1,y1,x2,y2", *rows]).encode()
    write(tmp_path / "data", {"a.jpg": SOUND, "b.png": UNUSUAL["png.jpg"], "boxes.csv": table})
    options = spcl.quick(tmp_path / "data/boxes.csv")
    loader = make_runner(spcl.OWN, tmp_path / "run", options).train_dataloader
    faster = fed(loader, "cpu", LOG)
    assert len(faster.crops.unique(dim=0)) == len(rows)
    for batch, expected in zip(faster, loader, strict=True):
        assert_same_crops(batch, expected)


@pytest.mark.parametrize(
    "change",
    [
        {"pipeline.3.pad_val": 128},
        {"pipeline.3.padding": (1, 2)},
        {"pipeline.2.direction": "vertical"},
        {"memory_pipeline.1.interpolation": "bilinear"},
    ],
)
def test_another_pipeline_of_crops_stays_in_the_workers(methods, change, caplog):
    cfg = load_config(methods["spcl"])
    resolve(cfg)
    cfg.merge_from_dict({f"train_dataloader.dataset.{key}": change[key] for key in change})
    with DefaultScope.overwrite_default_scope("mmdet"), caplog.at_level(logging.INFO):
        loader = build_loader(cfg.train_dataloader, seed=0)
        assert fed(loader, "cpu", LOG) is loader
    assert "this pipeline cannot run on the device" in caplog.text


@pytest.mark.parametrize("device", DEVICES)
def test_episodes_are_exactly_the_workers(tmp_path, methods, device):
    loader = make_runner(methods["svf"], tmp_path).train_dataloader
    faster = fed(loader, device, LOG)
    assert isinstance(faster, FedLoader)
    for batch, expected in zip(faster, loader, strict=True):
        assert_close(batch["inputs"], expected["inputs"], rtol=0, atol=0, check_device=False)
        for sample, other in zip(batch["data_samples"], expected["data_samples"], strict=True):
            assert sample.metainfo == other.metainfo
            assert sample.gt_sem_seg.data.device.type == device
            assert torch.equal(sample.gt_sem_seg.data.cpu(), other.gt_sem_seg.data)


class Compare(Hook):
    """Holds each batch that a run trains on against the one that its plain loader gives."""

    priority = "LOWEST"

    def __init__(self, method, device="cpu"):
        self.assert_same = assert_same_photos if method == "mrmae" else assert_same_crops
        self.device = device
        self.paths = []

    def before_train_epoch(self, runner):
        self.expected = list(runner.train_dataloader.loader)

    def before_train_iter(self, runner, batch_idx, data_batch=None):
        self.assert_same(data_batch, self.expected[batch_idx], self.device)
        self.paths.append([sample.img_path for sample in data_batch["data_samples"]])


def fed_options(method, photos, **more):
    folder = {"data_root": str(photos)} if method == "mrmae" else {}
    return {"accelerate": dict(feed=True), "resume": True, **folder, **more}


def train(config, folder, options, *hooks):
    runner = make_runner(config, folder, options)
    for hook in hooks:
        runner.register_hook(hook)
    return runner.train()


@pytest.mark.usefixtures("on_cpu")
@pytest.mark.parametrize("method", ["mrmae", "spcl"])
def test_a_run_resumes_within_an_epoch_whoever_fed_it(tmp_path, methods, photos, method):
    options, whole = fed_options(method, photos), Compare(method)
    train(methods[method], tmp_path / "whole", options, whole)
    starts = dict(fed={"train_dataloader.num_workers": 1}, plain={"accelerate": False})
    for name, start in starts.items():
        with pytest.raises(SystemExit):
            train(methods[method], tmp_path / name, options | start, Terminate(1))
        train(methods[method], tmp_path / name, options, rest := Compare(method))
        assert rest.paths == whole.paths[1:]
    assert_same_training_state(tmp_path / "whole", tmp_path / "fed")


@pytest.mark.skipif(not (torch.cuda.is_available() and DECODES_JPEGS_IN_BATCHES), reason="no GPU")
@pytest.mark.parametrize("method", ["mrmae", "spcl"])
def test_a_run_on_a_gpu_trains_on_the_workers_batches(
    tmp_path, methods, photos, method, monkeypatch
):
    monkeypatch.setattr("mmext.engine.feeding._check_speed", lambda *args: None)
    options = fed_options(method, photos, accelerate="auto")
    train(methods[method], tmp_path, options, compare := Compare(method, "cuda"))
    assert compare.paths


def _train_as_rank(rank, port, methods, photos, folder):
    os.environ.update(MASTER_ADDR="127.0.0.1", MASTER_PORT=str(port), WORLD_SIZE="2")
    os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank))
    use_cpu()
    for method in ("mrmae", "spcl"):
        more = {"launcher": "pytorch", "train_cfg.max_epochs": 1}
        compare = Compare(method)
        train(methods[method], folder / method, fed_options(method, photos, **more), compare)
        (folder / f"{method}{rank}.txt").write_text(str(compare.paths))


def test_two_processes_each_get_their_own_share(tmp_path, methods, photos):
    given = (free_port(), methods, photos, tmp_path)
    ranks = [PROCESSES.Process(target=_train_as_rank, args=(rank, *given)) for rank in range(2)]
    for process in ranks:
        process.start()
    for process in ranks:
        process.join()
    assert [process.exitcode for process in ranks] == [0, 0]
    for method in ("mrmae", "spcl"):
        assert len({(tmp_path / f"{method}{rank}.txt").read_text() for rank in range(2)}) == 2
