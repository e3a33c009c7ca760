"""``search`` and ``cluster`` on frames with boxes, damaged files and images in memory."""

import csv
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from torch.testing import assert_close
from typer.testing import CliRunner

from mmext.data.crops import read_crops
from mmext_app.main import app
from mmext_spcl.apis import ReIDInferencer
from tests.spcl.layouts import BOXES, mot, write_frames


@pytest.fixture(scope="module")
def run(spcl_run):
    return spcl_run


@pytest.fixture
def pixels(tmp_path, monkeypatch):
    """The RGB of each box of the sequence ``walk``."""
    monkeypatch.chdir(tmp_path)
    frames = write_frames(Path("walk"))
    mot(Path("walk"))
    return [frames[f][y : y + h, max(x, 0) : x + w].copy() for f, _, x, y, w, h in BOXES]


def mmext(*arguments):
    result = CliRunner().invoke(app, [*map(str, arguments), "--json"], catch_exceptions=False)
    report = json.loads(result.stdout)
    rows = list(csv.DictReader(Path(report["table"]).read_text().splitlines()))
    return result.exit_code, report, rows


def test_boxes_and_images_in_memory_give_the_same_results(run, pixels):
    inferencer, images = ReIDInferencer(run), [Image.fromarray(crop) for crop in pixels]
    features = inferencer("walk")
    assert_close(inferencer(images), features)
    queries = [pixels[3], torch.from_numpy(pixels[7]).permute(2, 0, 1), images[5]]
    found, boxes = inferencer.search(queries, "walk", top=1), read_crops(Path("walk"))
    assert {i: ranked[0][0] for i, ranked in found.items()} == {
        0: boxes[3],
        1: boxes[7],
        2: boxes[5],
    }
    nearest = (features @ features.T).fill_diagonal_(-1).argmax(1).tolist()
    assert [ranked[0][0] for ranked in inferencer.search(images, images).values()] == nearest
    by_box = inferencer.search("walk", "walk", index=Path("index.safetensors"))
    assert [by_box[box][0][0] for box in boxes] == [boxes[i] for i in nearest]
    first, second = (inferencer.cluster(given, k1=4, tracklets=False) for given in ("walk", images))
    assert first[0.6].tolist() == second[0.6].tolist()


def test_the_clusters_of_boxes_are_a_data_set(run, pixels):
    status, report, rows = mmext("cluster", run, "walk", "--k1", 4)
    written, given = read_crops(Path(report["table"])), read_crops(Path("walk"))
    assert status == 0
    assert [(Path(c.path).resolve(), c.box, c.camera, c.frame) for c in written] == [
        (Path(c.path).resolve(), c.box, c.camera, c.frame) for c in given
    ]
    assert [row["tracklet"] for row in rows] == [f"walk/{track}" for _, track, *_ in BOXES]


@pytest.mark.parametrize("boxed", [False, True])
def test_damaged_files_cost_no_other_results(run, pixels, boxed):
    if not boxed:
        shutil.rmtree("walk/gt")
        for i, crop in enumerate(pixels):
            Image.fromarray(crop).save(f"walk/img1/crop{i}.png")
    shutil.copytree("walk", "clean")
    empty, cut = Path("walk/img1/000001.png"), Path("walk/img1/000003.png")
    empty.write_bytes(b"")
    cut.write_bytes(cut.read_bytes()[:200])
    lines = Path("clean/gt/gt.txt").read_text().splitlines() if boxed else []
    if boxed:
        Path("clean/gt/gt.txt").write_text("\n".join(line for line in lines if line[0] in "24"))
    for path in (empty, cut):
        Path("clean/img1", path.name).unlink()
    for command in (["search", run, "{}", "{}"], ["cluster", run, "{}", "--k1", 3]):
        (status, report, rows), (clean_status, _, expected) = (
            mmext(*(str(word).format(name) for word in command), "--out", f"{command[0]}-{name}")
            for name in ("walk", "clean")
        )
        assert (status, clean_status) == (1, 0)
        assert [
            path.name in text for path, text in zip((empty, cut), report["unreadable"], strict=True)
        ] == [True] * 2
        assert str(rows).replace("walk", "clean") == str(expected)
    with pytest.raises(ValueError, match=r"000001\.png"):
        ReIDInferencer(run).search("walk", "walk")


def test_one_odd_name_does_not_drop_the_cameras(run, pixels):
    for name, crop in zip(("1_c1.png", "2_c2.png", "odd.png"), pixels, strict=False):
        Image.fromarray(crop).save(name)
    with pytest.raises(ValueError, match=r"do not: odd\.png"):
        ReIDInferencer(run).cluster(["1_c1.png", "2_c2.png", "odd.png"])


def test_the_index_follows_the_scale_of_16_bit_images(run, pixels):
    Path("wide").mkdir()
    inferencer, index = ReIDInferencer(run), Path("index.safetensors")
    for i, gain in enumerate((4, 4, 64)):
        Image.fromarray(pixels[i][..., 0].astype(np.uint16) * gain).save(f"wide/{i}.png")
        kept, fresh = (inferencer.search(pixels[5], "wide", index=i)[0] for i in (index, None))
        assert dict(kept) == pytest.approx(dict(fresh), abs=1e-5)
