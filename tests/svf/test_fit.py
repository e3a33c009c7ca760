"""``mmext fit``, and its models in ``segment`` and ``export``."""

import csv
import json
import shutil
import subprocess
import sys

import cv2
import numpy as np
import onnxruntime
import pytest
import timm
import torch
from PIL import Image
from safetensors.torch import load_file, save_file
from typer.testing import CliRunner

from mmext.data.masks import IGNORE
from mmext.io.checkpoints import read_checkpoint, write_export
from mmext_app.main import app
from mmext_svf.apis import FewShotInferencer, fit
from mmext_svf.core.fitting import fit as fitting
from mmext_svf.core.fitting import validation
from tests.helpers import DEVICES

NAME, SIDE = "test_vit.r160_in1k", 96
COLOURS = {1: (230, 30, 30), 2: (30, 30, 230), 3: (30, 230, 30)}


def scene(seed, labels=(1, 2), side=SIDE):
    """Noisy coloured discs, which even a ViT with random weights tells apart."""
    rng, mask = np.random.default_rng(seed), np.zeros((side, side), np.uint8)
    image = np.full((side, side, 3), 125.0)
    for place, label in zip(rng.permutation([24, side - 24]), labels, strict=False):
        cv2.circle(mask, (int(place), int(rng.integers(24, side - 24))), 20, label, -1)
        image[mask == label] = COLOURS[label]
    return rng.normal(image, 60).clip(0, 255).astype(np.uint8), mask


def write(root, scenes, classes=("red", "blue")):
    for part, arrays in zip(("images", "masks"), zip(*scenes, strict=True), strict=True):
        (root / part).mkdir(parents=True)
        for number, array in enumerate(arrays):
            Image.fromarray(array).save(root / part / f"{number:02}.png")
    (root / "classes.txt").write_text("\n".join(classes))
    return root


def iou(found, truth, label):
    return (
        100
        * ((found == label) & (truth == label)).sum()
        / ((found == label) | (truth == label)).sum()
    )


def run(*args):
    return CliRunner().invoke(app, list(map(str, args)), catch_exceptions=False).stdout


def segmented(model, image, **options):
    return next(FewShotInferencer(model).segment([Image.fromarray(image)], **options))


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    torch.manual_seed(0)
    path = tmp_path_factory.mktemp("vit") / "vit.safetensors"
    save_file(timm.create_model(NAME, num_classes=0).state_dict(), path)
    return dict(backbone=NAME, pretrained=path, size=SIDE)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    scenes = [scene(i, [(1, 2), (1,), (2,), ()][i % 4]) for i in range(12)]
    return write(tmp_path_factory.mktemp("fit") / "labelled", scenes)


@pytest.fixture(scope="module")
def report(folder, small):
    return fit(folder, folder.parent / "model.safetensors", steps=0, **small)


def test_the_model_segments_with_no_supports_about_as_well_as_it_says(report, tmp_path):
    scenes = [scene(100 + i, [(1, 2), (2,), ()][i % 3]) for i in range(6)]
    run("segment", report.path, write(tmp_path / "new", scenes) / "images", "--out", tmp_path / "o")
    found = np.stack([Image.open(path) for path in sorted(tmp_path.glob("o/masks/*"))])
    truth = np.stack([mask for _, mask in scenes])
    assert report.shown == dict(red=6, blue=6)
    for label, name in enumerate(report.shown, 1):
        assert report.iou[name] > 75
        assert iou(found, truth, label) == pytest.approx(report.iou[name], abs=8)
    with (tmp_path / "o/presence.csv").open(encoding="utf-8-sig") as file:
        rows = [(row["class"], float(row["presence"]) > 0.5) for row in csv.DictReader(file)]
    assert rows == list(zip(["red", "blue"] * 6, [1, 1, 0, 1, 0, 0] * 2, strict=True))


def test_copies_of_an_image_cannot_raise_the_score(tmp_path, small):
    """The labels have nothing to do with these images, so only a leak could predict them."""
    rng = np.random.default_rng(0)
    scenes = [(scene(i, ())[0], scene(50 + i)[1]) for i in range(6)]
    copies = [(rng.normal(x, 2).clip(0, 255).astype(np.uint8), mask) for x, mask in scenes]
    found = fit(
        write(tmp_path / "a", scenes + copies), tmp_path / "a.safetensors", steps=0, **small
    )
    assert [[int(path[-6:-4]) for path in group] for group in found.groups] == [
        [i, i + 6] for i in range(6)
    ]
    assert found.miou < 30


def as_flags(options):
    flags = {f"--{key}".replace("pretrained", "weights"): value for key, value in options.items()}
    return [text for pair in flags.items() for text in pair]


def test_one_image_gives_a_model_and_says_that_it_has_no_score(tmp_path, small):
    flags = as_flags(small)
    model = tmp_path / "model.safetensors"
    printed = run("fit", write(tmp_path / "one", [scene(0)]), "--out", model, *flags)
    assert "mIoU: none\n" in printed
    assert "One image allows no score" in printed
    image, truth = scene(1)
    assert iou(segmented(model, image, threshold=0).labels, truth, 1) > 50


def test_rare_and_missing_classes_keep_their_numbers(tmp_path, small):
    scenes = [scene(0, (1, 3)), *(scene(i, (1,)) for i in range(1, 4))]
    flags = as_flags(small)
    root = write(tmp_path / "rare", scenes, ("red", "blue", "green"))
    result = json.loads(run("fit", root, "--out", tmp_path / "m.safetensors", "--json", *flags))
    assert result["shown"] == dict(red=4, blue=0, green=1)
    assert result["iou"] == dict(red=result["miou"])
    assert [note[:21] for note in result["notes"][:2]] == [
        "green: learnt but not",
        "blue: never predicted",
    ]
    image, truth = scene(9, (3,))
    found = segmented(result["path"], image, threshold=0)
    assert iou(found.labels, truth, 3) > 50
    assert found.presence[1] < 1e-6
    assert 2 not in found.labels


def test_ignored_pixels_are_neither_learnt_nor_scored(tmp_path, small):
    scenes = [scene(i, (1, 1)) for i in range(4)]
    for _, mask in scenes:
        mask[:, SIDE // 2 :] = IGNORE
    found = fit(write(tmp_path / "half", scenes), tmp_path / "m.safetensors", **small)
    image, truth = scene(9, (1, 1))
    assert found.miou > 75
    assert iou(segmented(found.path, image).labels[:, SIDE // 2 :], truth[:, SIDE // 2 :], 1) > 60


def test_a_folder_of_mostly_empty_masks_is_pointed_out(tmp_path, small):
    root = write(tmp_path / "few", [scene(i, () if i else (1, 2)) for i in range(3)])
    found = fit(root, tmp_path / "m.safetensors", **small)
    assert found.miou is None
    assert found.notes()[-1].startswith("2 images have no object")


def test_an_image_in_two_class_folders_has_both_masks(tmp_path, small):
    for label, name in enumerate(("a", "b"), 1):
        for part in ("images", "masks"):
            (tmp_path / "set" / part / name).mkdir(parents=True)
        for i, (image, mask) in enumerate(map(scene, range(3))):
            Image.fromarray(image).save(tmp_path / f"set/images/{name}/{i}.png")
            Image.fromarray(mask == label).save(tmp_path / f"set/masks/{name}/{i}.png")
    found = fit(tmp_path / "set", tmp_path / "m.safetensors", **small)
    assert [len(group) for group in found.groups] == [1, 1, 1]
    assert min(found.iou.values()) > 70


def test_annotations_with_splits_and_chosen_classes(objects, tmp_path, small):
    found = fit(objects, tmp_path / "m.safetensors", classes=["cyan", "red"], steps=0, **small)
    assert sum(map(len, found.groups)) == 7
    assert FewShotInferencer(found.path).class_names() == ["cyan", "red"]


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("helps", [False, True])
def test_tuning_is_kept_only_if_it_helps(
    folder, small, report, tmp_path, monkeypatch, helps, device
):
    seen, tune = [], fitting.tune
    monkeypatch.setattr(fitting, "measurably_better", lambda *_: helps)
    monkeypatch.setattr(fitting, "tune", lambda *args: seen.append(len(args[3])) or tune(*args))
    found = fit(folder, tmp_path / "m.safetensors", steps=4, device=device, **small)
    assert seen == [4, 6][: 1 + helps]
    assert found.tuning.helps is helps
    assert found.tuning.after != found.tuning.before
    before, after = load_file(report.path), load_file(found.path)
    changed = [k for k in before if k.startswith("backbone") and not before[k].equal(after[k])]
    assert len(changed) == 8 * helps
    for key in changed:
        assert key.startswith(("backbone.blocks.4", "backbone.blocks.5"))
        u, _, v = torch.linalg.svd(before[key].double(), full_matrices=False)
        values = u.T @ after[key].double() @ v.T
        assert (values - values.diag().diag()).abs().max() < 1e-4
    image, truth = scene(99)
    assert iou(segmented(found.path, image).labels, truth, 1) > 70


def test_a_last_round_that_goes_wrong_is_undone(folder, small, tmp_path, monkeypatch):
    def tune(backbone, normalise, folded, folds, *_):
        for values in backbone.parameters():
            if values.requires_grad and len(folds) == 6:
                values.data.normal_(std=1e3)

    monkeypatch.setattr(fitting, "measurably_better", lambda *_: True)
    monkeypatch.setattr(fitting, "tune", tune)
    monkeypatch.setattr(validation, "MATCHING_SHARES", [1])  # which rests on the tuned blocks alone
    found = fit(folder, tmp_path / "m.safetensors", **small)
    key = "blocks.5.mlp.fc2.weight"
    saved, start = load_file(found.path)[f"backbone.{key}"], load_file(small["pretrained"])[key]
    torch.testing.assert_close(saved, start)


def test_a_mosaic_is_tiled_and_an_enlarged_image_is_not(report):
    scenes = [scene(i, (1,) if i == 5 else ()) for i in range(16)]
    image, truth = (
        np.vstack([np.hstack(x[i : i + 4]) for i in range(0, 16, 4)])
        for x in zip(*scenes, strict=True)
    )
    assert iou(segmented(report.path, image).labels, truth, 1) > 65
    image, truth = (x.repeat(4, 0).repeat(4, 1) for x in scene(20))
    (survey,) = FewShotInferencer(report.path).predictor.survey([image[..., ::-1].copy()])
    assert not survey.tiles
    assert iou(segmented(report.path, image).labels, truth, 1) > 75


def test_large_images_are_learnt_in_tiles(tmp_path, small):
    root = write(tmp_path / "large", [scene(i, side=3 * SIDE) for i in range(2)])
    found = fit(root, tmp_path / "m.safetensors", **dict(small, size=np.int64(SIDE)))
    image, truth = scene(9, side=3 * SIDE)
    assert found.tile == SIDE
    assert len(found.groups) == 2
    assert iou(segmented(found.path, image).labels, truth, 2) > 70


@pytest.mark.parametrize("share", [0, 0.5])
def test_the_onnx_file_draws_the_same_classes(folder, small, tmp_path, monkeypatch, share):
    monkeypatch.setattr(validation, "MATCHING_SHARES", [share])
    report = fit(folder, tmp_path / "m.safetensors", steps=0, **small)
    run("export", report.path, tmp_path / "m.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "m.onnx")
    image, _ = scene(30, (2,))
    (logits,) = session.run(None, dict(images=image.transpose(2, 0, 1)[None].astype(np.float32)))
    assert iou(logits[0].argmax(0), segmented(report.path, image).labels, 2) > 80
    assert logits[0, 1].max() == pytest.approx(-20)
    assert session.get_inputs()[0].shape == [1 if share else "batch", 3, SIDE, SIDE]
    notes = session.get_modelmeta().custom_metadata_map
    assert json.loads(notes["classes"]) == ["background", "red", "blue"]


def test_no_toolbox_is_imported(folder, small, tmp_path):
    program = (
        "import sys; sys.modules['mmengine'] = None\n"
        "from mmext_svf.apis import FewShotInferencer, fit\n"
        f"path = fit({str(folder)!r}, sys.argv[1], backbone={NAME!r}, pretrained=sys.argv[2], "
        "size=64, steps=1).path\n"
        f"assert next(FewShotInferencer(path)({str(folder / 'images')!r})).any()"
    )
    arguments = [tmp_path / "m.safetensors", small["pretrained"]]
    subprocess.run([sys.executable, "-c", program, *arguments], check=True)


def test_a_newer_file_is_refused(report, tmp_path):
    file = read_checkpoint(report.path)
    file["meta"]["inference"] = file["meta"]["inference"].replace("'version': 1", "'version': 2")
    write_export(tmp_path / "new.safetensors", file["state_dict"], file["meta"])
    with pytest.raises(ValueError, match="format version 2"):
        FewShotInferencer(tmp_path / "new.safetensors")


def test_slips_are_named(folder, small, report, tmp_path):
    out = tmp_path / "m.safetensors"
    for arguments, message in [
        (dict(out=report.path), "exists"),
        (dict(out=tmp_path / "m.pth"), "must end in .safetensors"),
        (dict(out=out, formt="coco"), "no option formt"),
        (dict(out=out, tile=8), "at least 32"),
    ]:
        with pytest.raises((ValueError, OSError), match=message):
            fit(folder, **arguments, **small)
    with pytest.raises(ValueError, match="Every mask is empty"):
        fit(write(tmp_path / "empty", [scene(0, ())]), out, **small)
    shutil.copytree(folder, tmp_path / "blank")
    Image.new("L", (SIDE, SIDE), IGNORE).save(tmp_path / "blank/masks/03.png")
    with pytest.raises(ValueError, match=r"03\.png labels no pixel"):
        fit(tmp_path / "blank", out, **small)
    with pytest.raises(ValueError, match="takes no supports"):
        FewShotInferencer(report.path)(folder / "images", folder)
    assert not out.exists()
