"""The commands with no checkpoint, on tracklets, and the tables and pages that they write."""

import csv
import json
import re
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import timm
import torch
from PIL import Image
from torch.nn import functional as F
from torch.testing import assert_close
from typer.testing import CliRunner

from mmext.data.crops import read_crops
from mmext.data.results import write_csv
from mmext_app.main import app
from mmext_spcl.apis import ReIDInferencer
from mmext_spcl.core.whitening import Whitening
from tests.spcl.small import TINY_BACKBONE

COLOURS = dict(ann=(220, 30, 30), bo=(30, 30, 220), cy=(30, 220, 30), di=(220, 220, 30))
# Each camera's tracks: the id, who it looks like, and its frames. The yard sees twins at once.
TRACKS = dict(
    door=[(1, "ann", range(1, 21)), (2, "bo", range(1, 5)), (3, "cy", range(6, 10))],
    yard=[
        (1, "bo", range(1, 5)),
        (2, "ann", range(3, 7)),
        (3, "di", range(8, 12)),
        (4, "di", range(9, 13)),
    ],
)


def subject(name, seed=0, shape=(32, 16)):
    noise = np.random.default_rng(seed).integers(-25, 25, (*shape, 3))
    return (noise + COLOURS[name]).astype(np.uint8)


@pytest.fixture(autouse=True)
def folders(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for number, name in enumerate(COLOURS):
        for i, folder in enumerate(("queries", "gallery", "gallery", "gallery")):
            Path(folder, name).mkdir(parents=True, exist_ok=True)
            Image.fromarray(subject(name, 4 * number + i)).save(f"{folder}/{name}/{i}.png")


@pytest.fixture
def videos():
    for camera, tracks in TRACKS.items():
        frames, lines = np.zeros((20, 40, 100, 3), np.uint8), []
        for track, name, seen in tracks:
            for frame in seen:
                frames[frame - 1, 4:36, 20 * track : 20 * track + 16] = subject(name, frame)
                lines.append(f"{frame},{track},{20 * track}.25,4,16,32,0.87,-1,-1,-1")
        Path(f"videos/{camera}/img1").mkdir(parents=True)
        for number, frame in enumerate(frames, 1):
            Image.fromarray(frame).save(f"videos/{camera}/img1/{number:06}.png")
        Path(f"videos/{camera}/tracks.txt").write_text("\n".join(lines))


@pytest.fixture
def model(tiny_weights):
    overrides = {"model.backbone.pretrained": tiny_weights, "size": (64, 32)}
    return ReIDInferencer(TINY_BACKBONE, device="cpu", overrides=overrides)


@pytest.fixture
def mmext(tiny_weights, monkeypatch):
    monkeypatch.setattr("mmext_spcl.apis.untrained.DEFAULT_BACKBONE", TINY_BACKBONE)

    def run(*arguments):
        options = ["--cfg-options", f"model.backbone.pretrained={tiny_weights}", "size=64,32"]
        words = [*map(str, arguments), "--device", "cpu", "--json", *options]
        result = CliRunner().invoke(app, words, catch_exceptions=False)
        assert result.exit_code == 0, result.output
        return json.loads(result.stdout)

    return run


def rows_of(path):
    with open(path, newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def timm_features(weights, paths):
    network = timm.create_model(TINY_BACKBONE, num_classes=0, checkpoint_path=weights).eval()
    images = [Image.open(path).resize((32, 64), Image.Resampling.BICUBIC) for path in paths]
    mean, std = (torch.tensor(network.pretrained_cfg[key]) for key in ("mean", "std"))
    with torch.no_grad():
        pixels = (torch.from_numpy(np.stack(images)) / 255 - mean) / std
        return F.normalize(network(pixels.permute(0, 3, 1, 2)))


def test_search_is_whitened_on_the_gallery_as_it_changes(mmext, tiny_weights):
    for weights in ([], [TINY_BACKBONE]):
        table = Path(mmext("search", *weights, "queries", "gallery", "--top", 99)["table"])
        gallery, whitening = sorted(Path("gallery").resolve().glob("*/*")), Whitening()
        whitening.fit(plain := timm_features(tiny_weights, gallery))
        query = timm_features(tiny_weights, ["queries/ann/0.png"])
        expected = dict(
            zip(gallery, (whitening(plain) @ whitening(query)[0]).tolist(), strict=True)
        )
        rows = [row for row in rows_of(table) if row["query"] == "../../queries/ann/0.png"]
        found = {(table.parent / row["match"]).resolve(): float(row["similarity"]) for row in rows}
        assert found == pytest.approx(expected, abs=2e-3)
        for path in gallery[-3:]:
            path.unlink()


def test_the_index_of_an_untrained_model_outlives_a_new_whitening(model):
    counts, index = [], Path("index.safetensors")
    model.search("queries", "gallery", index=index)
    Image.fromarray(subject("di", 99)).save("gallery/di/new.png")
    model.model.neck.register_forward_hook(lambda _, __, out: counts.append(len(out)))
    model.search("queries", "gallery", index=index)
    assert counts == [1, 4]


def test_calls_of_an_untrained_model_compare(model, tiny_weights):
    paths = sorted(Path("gallery").glob("*/*"))
    model.cluster("gallery")
    assert_close(model(paths), timm_features(tiny_weights, paths), atol=1e-4, rtol=0)
    whitened = model.whitened_on("gallery")
    assert_close(whitened(paths[:1]), model.whitened_features(paths)[:1], atol=1e-3, rtol=0)


def test_an_untrained_model_takes_the_shape_of_the_crops():
    torch.save(timm.create_model("resnet18").state_dict(), "a.pth")
    model = ReIDInferencer("resnet18.tv_in1k", overrides={"model.backbone.pretrained": "a.pth"})
    wide = [subject(name, shape=(16, 40)) for name in COLOURS]
    assert model.whitened_on(wide).random_images().shape[2:] == (128, 256)
    assert model.random_images().shape[2:] == (256, 128)


def test_an_export_matches_embed_and_says_how_to_resize(mmext):
    mmext("export", "model.onnx", "--crops", "gallery")
    stored = np.load(mmext("embed", "queries", "--crops", "gallery")["features"])
    session = onnxruntime.InferenceSession("model.onnx")
    assert session.get_modelmeta().custom_metadata_map["resize"] == "pillow bicubic"
    images = [Image.open(p).resize((32, 64), Image.Resampling.BICUBIC) for p in stored["paths"]]
    (found,) = session.run(None, dict(images=np.stack(images).transpose(0, 3, 1, 2).astype("f")))
    np.testing.assert_allclose(found, stored["features"], atol=2e-3)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["search", "gallery"], "each as one path"),
        (["search", "run.pth", "gallery"], "holds weights"),
        (["cluster", "resnet18.nothing", "gallery"], "No checkpoint.*no backbone"),
        (["cluster", "resnet18", "gallery"], "name ends in a tag, as resnet18.tv_in1k"),
        (["embed", "work_dirs/rnu", "gallery"], "No checkpoint at"),
        (["cluster", "gallery", "--tracklets"], "no tracklets"),
        (["export", "gallery"], "FILE.onnx"),
    ],
)
def test_slips_do_not_fall_back_on_the_default_model(mmext, arguments, cause):
    Path("run.pth").touch()
    with pytest.raises((ValueError, OSError), match=cause):
        mmext(*arguments)


def test_matches_are_marked_and_cut_off(mmext):
    result = mmext("search", "queries", "gallery", "--top", 5)
    rows, page = rows_of(result["table"]), Path(result["page"]).read_text("utf-8")
    same = [Path(row["query"]).parent.name == Path(row["match"]).parent.name for row in rows]
    assert [row["correct"] == "1" for row in rows] == same == ([True] * 3 + [False] * 2) * 4
    assert [kind == "right" for kind in re.findall('class="(right|wrong)"', page)] == same
    result = mmext("search", "queries", "gallery", "--min-similarity", 0.6, "--layout", "other")
    kept = rows_of(result["table"])
    assert [r["match"] for r in kept] == [r["match"] for r in rows if float(r["similarity"]) > 0.6]
    assert 0 < len(kept) < len(rows)
    assert "correct" not in kept[0]
    assert rows_of(mmext("search", "queries", "gallery", "--min-similarity", 1)["table"]) == []


def test_the_cluster_page_names_every_file_as_text(mmext):
    Path("gallery/ann/1.png").rename("gallery/ann/<b>é.png")
    result = mmext("cluster", "gallery")
    rows, page = rows_of(result["table"]), Path(result["page"]).read_text("utf-8")
    assert len({(Path(row["path"]).parent, row["identity"]) for row in rows}) == 4
    assert {row["identity"] for row in rows} == {"0", "1", "2", "3"}
    assert all(row["path"].replace("<b>", "&lt;b&gt;") in page for row in rows)
    assert "<b>" not in page
    assert all(Path("work_dirs/cluster", to).is_file() for to in re.findall('href="(.*?)"', page))
    assert len(read_crops(Path(result["table"]))) == 12


@pytest.mark.usefixtures("videos")
def test_tracks_are_linked_across_cameras_but_never_twins(mmext):
    folder, ids = Path(mmext("cluster", "videos")["mot"]), {}
    for camera in TRACKS:
        given = np.loadtxt(f"videos/{camera}/tracks.txt", delimiter=",")
        written = np.loadtxt(folder / f"{camera}.txt", delimiter=",")
        given, written = (rows[np.lexsort(rows.T[[0, 2]])] for rows in (given, written))
        np.testing.assert_array_equal(np.delete(given, 1, 1), np.delete(written, 1, 1))
        for old, new in zip(given[:, 1], written[:, 1], strict=True):
            ids.setdefault(new, set()).add(f"{camera}{old:.0f}")
    expected = [["door1", "yard2"], ["door2", "yard1"], ["door3"], ["yard3"], ["yard4"]]
    assert sorted(map(sorted, ids.values())) == expected
    assert sorted(ids) == [1, 2, 3, 4, 5]


@pytest.mark.usefixtures("videos")
def test_a_tracklet_matches_neither_itself_nor_its_companions(mmext):
    rows = rows_of(mmext("search", "videos/yard", "videos", "--tracklets")["table"])
    matches = {}
    for row in rows:
        matches.setdefault(row["query_tracklet"], []).append(row["match_tracklet"])
    assert (matches["yard/1"][0], matches["yard/2"][0]) == ("door/2", "door/1")
    assert sorted(matches["yard/3"]) == ["door/1", "door/2", "door/3", "yard/1", "yard/2"]

    result = mmext("search", "queries", "videos", "--tracklets", "--min-similarity", 0.6)
    found = np.loadtxt(Path(result["mot"], "yard.txt"), delimiter=",")
    tracks = sorted({(int(number), int(left // 20)) for _, number, left, *_ in found})
    assert tracks in ([(1, 2), (2, 1), (4, twin)] for twin in (3, 4))


@pytest.mark.parametrize(("name", "is_marked"), [("a", False), ("é", True)])
def test_a_table_opens_in_csv_and_holds_no_formula(name, is_marked):
    write_csv(table := Path("a.csv"), ("path", "camera", "n"), [(Path(f"={name}"), "@x;=1", -1)])
    (row,) = rows_of(table)
    assert (row["path"], row["camera"], row["n"]) == (f"./={name}", "'@x;'=1", "-1")
    assert table.read_bytes().startswith(b"\xef\xbb\xbf") == is_marked
