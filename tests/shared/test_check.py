"""``mmext check``: its counts, its sheets, and what it lets pass."""

import csv
import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from typer.testing import CliRunner

from mmext.engine import checking
from mmext.engine.samples import draw_sheet
from mmext_app.main import app

CLASSIFIER = "convvit-tiny_1xb32-30e_folder"
REID = "spcl_r18_1xb32-15e_own"


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def check(config, root, *options):
    arguments = ["check", config, "--data-root", str(root)]
    result = CliRunner().invoke(
        app, arguments + ["--cfg-options", *options] * bool(options), catch_exceptions=False
    )
    return result.exit_code, result.output


def counts(split):
    rows = csv.reader(Path("work_dirs/check/classes.csv").read_text("utf-8-sig").splitlines())
    return {row[1]: (int(row[2]), int(row[3])) for row in rows if row[0] == split}


def write_noise(*paths):
    for seed, path in enumerate(map(Path, paths)):
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(np.random.default_rng(seed).integers(0, 256, (16, 8, 3), "u1")).save(path)


def test_classes_are_counted_as_they_are_divided():
    write_noise(*(f"data/{name}/{i}.png" for name, n in (("é", 12), ("b", 5)) for i in range(n)))
    status, output = check(CLASSIFIER, "data")
    train, val = counts("train"), counts("val")
    assert status == 0
    assert {name: train[name][0] + val[name][0] for name in train} == {"b": 5, "é": 12}
    assert f"{train['é'][0]:8}  é" in output
    assert {"train.jpg", "val.jpg"} < {path.name for path in Path("work_dirs/check").iterdir()}


@pytest.mark.parametrize("config", [REID, "mrmae_convvit-tiny_1xb16-15e_folder"])
def test_unlabelled_images_pass_unless_they_are_validated_on(config):
    write_noise(*(f"data/{i}.png" for i in range(5)))
    status, output = check(config, "data")
    assert (status, "train: 5 read, 0 problems" in output) == (0, True)
    assert "may fall into one cluster" not in output
    if config == REID:
        chosen = check(config, "data", "default_hooks.memory.k1=20")[1]
        assert "may fall into one cluster" in chosen
    validating = "spcl_r50_val_1xb64-50e_own" if config == REID else config.replace("y_", "y_knn_")
    assert check(validating, "data")[0] == 1


@pytest.mark.parametrize(
    ("option", "cause"),
    [
        ("train_dataloader.drop_last=True", "24 samples fill no batch of 32"),
        ("model.head.num_classes=4", "6 classes, but the model's num_classes is 4"),
        ("val_evaluator.topk=7", "too few for val_evaluator.topk=7"),
    ],
)
def test_what_loads_but_would_not_train_is_a_problem(shapes, option, cause):
    status, output = check(CLASSIFIER, shapes, option)
    assert (status, cause in output) == (1, True), output


def test_workers_name_every_damaged_image():
    write_noise(*(f"data/{i:03}.png" for i in range(300)))
    for name in ("000", "150", "299"):
        Path(f"data/{name}.png").write_text(name)
    status, output = check(REID, "data")
    assert status == 1
    assert "train: 300 read, 3 problems" in output
    assert all(f"{name}.png" in output for name in ("000", "150", "299"))


def write_rectangles():
    """Red rectangles on black, with label maps, VOC's lists and COCO files."""
    for folder in ("JPEGImages", "SegmentationClass", "ImageSets/Segmentation"):
        Path("voc", folder).mkdir(parents=True)
    Path("coco/images").mkdir(parents=True)
    for split, numbers in dict(train=range(4), val=range(4, 8)).items():
        content = dict(images=[], annotations=[], categories=[dict(id=1, name="a")])
        for i in numbers:
            mask = np.zeros((48, 64), np.uint8)
            mask[8:40, 16 + i : 48] = 1
            image = Image.fromarray(mask[..., None] * np.uint8([255, 0, 0]))
            image.save(f"voc/JPEGImages/{i}.jpg", "PNG")
            image.save(f"coco/images/{i}.png")
            Image.fromarray(mask * (1 + i % 2)).save(f"voc/SegmentationClass/{i}.png")
            outline = [16 + i, 8, 48, 8, 48, 40, 16 + i, 40]
            shape = dict(bbox=[16 + i, 8, 32 - i, 32], segmentation=[outline])
            content["images"].append(dict(id=i, file_name=f"{i}.png"))
            content["annotations"].append(dict(shape, id=i, image_id=i, category_id=1))
        Path(f"coco/{split}.json").write_text(json.dumps(content))
        Path(f"voc/ImageSets/Segmentation/{split}.txt").write_text("\n".join(map(str, numbers)))


@pytest.mark.parametrize(
    ("config", "root", "options", "trained"),
    [
        ("mask-rcnn_convvit-tiny_1xb2-50e_own", "coco", [], dict(a=(4, 4))),
        (
            "upernet_convvit-tiny_1xb8-10e_voc-layout",
            "voc",
            ["classes=background,a,b", "train_dataloader.batch_size=2"],
            dict(background=(4, 4), a=(2, 2), b=(2, 2)),
        ),
        (
            "svf_ridge_dinov2-s_1xb4-4e_own",
            "voc",
            ["classes=a,b", "novel_classes=b"],
            dict(a=(2, 2)),
        ),
    ],
)
def test_the_sheets_put_the_labels_on_the_objects(monkeypatch, config, root, options, trained):
    write_rectangles()
    sheets = []
    monkeypatch.setattr(checking, "draw_sheet", lambda s: sheets.append(s) or draw_sheet(s))
    status, output = check(config, root, *options)
    assert (status, counts("train")) == (0, trained), output
    assert len(sheets) >= 2
    for image, _ in (panel for samples in sheets for panels in samples for panel in panels):

        def share(colours, pixels=np.asarray(image, int)):  # noqa: B008
            return sum((abs(pixels - colour).max(2) < 6).mean() for colour in colours)

        tints = np.array([(31, 119, 180), (255, 127, 14)])
        wrong = share([(255, 0, 0), *tints // 2])  # red without a tint, or a tint on black
        assert share((tints + np.array([255, 0, 0])) // 2) > 0.1 + 10 * wrong
