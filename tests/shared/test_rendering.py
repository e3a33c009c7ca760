"""A run reads all its 16-bit images with one scale, which its checkpoints keep."""

import shutil
from pathlib import Path

import cv2
import numpy as np
import pytest
import torch
from torch.testing import assert_close

from mmext.io.checkpoints import read_checkpoint
from mmext_mrmae.apis import FeatureInferencer
from tests.helpers import assert_same_tensors, convert, make_runner
from tests.mrmae.small import ARCH, FINETUNE


def copy_as(source, target, change):
    """Copy a data set as PNGs, with the images outside ``train`` much darker."""
    for path in list(shutil.copytree(source, target).rglob("*.jpg")):
        pixels = cv2.imread(str(path)) // (1 if "train" in str(path.relative_to(target)) else 8)
        cv2.imwrite(str(path.with_suffix(".png")), change(pixels))
        path.unlink()
    return target


def twelve_bits(pixels):
    return pixels.astype(np.uint16) << 4


def first_batches(runner):
    return [next(iter(one))["inputs"] for one in (runner.train_dataloader, runner.test_dataloader)]


@pytest.mark.parametrize("method", ["mrmae", "svf", "spcl"])
def test_12_bit_data_gives_the_batches_of_its_8_bit_copy(
    tmp_path, methods, shapes, scenes, people, method
):
    source, batches = dict(mrmae=shapes, svf=scenes, spcl=people)[method], []
    for name, change in (("8", np.copy), ("12", twelve_bits)):
        root = copy_as(source, tmp_path / name, change)
        batches.append(first_batches(make_runner(methods[method], tmp_path, dict(data_root=root))))
    assert_close(*batches, rtol=0, atol=0)


def classifier(root, work_dir, **more):
    model = dict(
        backbone=dict(arch=dict(ARCH, _delete_=True), init_cfg=None),
        neck=dict(in_channels=16),
        head=dict(in_channels=16),
    )
    options = {"train_cfg.max_epochs": 2, "default_hooks.checkpoint.interval": 1}
    options |= dict(data_root=root, model=model, log_level="ERROR", randomness=dict(seed=0))
    return make_runner(FINETUNE, work_dir, options | more)


def first_test_batch(runner):
    return next(iter(runner.test_dataloader))["inputs"]


def test_a_trained_model_reads_one_dark_image_as_its_run_did(tmp_path, shapes):
    plain, wide = (
        copy_as(shapes, tmp_path / "8", np.copy),
        copy_as(shapes, tmp_path / "12", twelve_bits),
    )
    classifier(wide, work := tmp_path / "run").train()
    convert(work, small := tmp_path / "small.safetensors")
    name = min(wide.glob("val/*/*")).relative_to(wide)
    for weights in (work, small):
        inferencer = FeatureInferencer(weights)
        assert_close(inferencer(wide / name), inferencer(plain / name))
    tests = [classifier(root, tmp_path / "test", load_from=str(small)) for root in (plain, wide)]
    assert_close(*map(first_test_batch, tests))
    given = FeatureInferencer(work, overrides=dict(value_range=(0, 511)))
    assert_close(given(wide / name), given(cv2.imread(str(plain / name))[..., ::-1] * 8))
    with pytest.raises(ValueError, match=r"value_range was not set and is now \[0, 511\]"):
        classifier(wide, work, resume=True, value_range=(0, 511))


def test_a_released_run_goes_on_with_the_high_bytes_and_without_alpha(tmp_path, shapes):
    def clear_in_part(pixels):
        return np.dstack([twelve_bits(pixels), (pixels[..., 0] > 99) * np.uint16(65535)])

    flat = copy_as(shapes, tmp_path / "flat", lambda pixels: pixels >> 4)
    wide = copy_as(shapes, tmp_path / "12", clear_in_part)
    classifier(flat, tmp_path / "run").train()
    checkpoint = read_checkpoint(tmp_path / "run/epoch_1.pth")
    del checkpoint["meta"]["rendering"], checkpoint["meta"]["mmext"]
    checkpoint["message_hub"]["log_scalars"].clear()
    torch.save(checkpoint, old := str(tmp_path / "old.pth"))

    classifier(wide, work := tmp_path / "resumed", resume_from=old).train()
    ends = (read_checkpoint(Path(run, "epoch_2.pth")) for run in (tmp_path / "run", work))
    assert_same_tensors(*(end["state_dict"] for end in ends))
    expected = first_test_batch(classifier(flat, tmp_path / "test"))
    for weights in (old, str(work / "epoch_2.pth")):
        assert_close(
            first_test_batch(classifier(wide, tmp_path / "test", load_from=weights)), expected
        )
    tuned = classifier(wide, tmp_path / "tuned", load_from=old, ignore_alpha=True)
    plain = classifier(copy_as(shapes, tmp_path / "8", np.copy), tmp_path / "test")
    assert_close(first_batches(tuned), first_batches(plain))


def test_a_released_few_shot_run_passes_over_heic_files(tmp_path, methods, scenes):
    root = shutil.copytree(scenes, tmp_path / "data")
    (root / "images/train/000.heic").touch()
    options = {"data_root": root, "train_dataloader.dataset.images.exact_names": True}
    found = make_runner(methods["svf"], tmp_path, options).train_dataloader.dataset.pictures
    assert found == sorted(map(str, root.glob("images/train/*.jpg")))
