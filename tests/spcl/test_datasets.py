from pathlib import Path

import numpy as np
import pytest

from mmext_spcl import datasets
from mmext_spcl.datasets import Market1501, OwnReID, ReIDRandomErasing
from tests.helpers import lay_out
from tests.spcl.layouts import write_benchmarks


def column(dataset, key):
    return [dataset.get_data_info(i)[key] for i in range(len(dataset))]


def summary(dataset):
    names = [Path(path).name for path in column(dataset, "img_path")]
    return list(zip(names, column(dataset, "gt_label"), column(dataset, "camera"), strict=True))


@pytest.mark.parametrize("version", [1, 2])
def test_benchmarks_read_as_they_unpack(tmp_path, people, version):
    root = write_benchmarks(tmp_path, people / "Market-1501-v15.09.15", version)
    for name in ("Market1501", "MSMT17", "PersonX", "VeRi", "VehicleID", "VehicleX"):
        train = getattr(datasets, name)(root)
        assert np.bincount(column(train, "gt_label")).tolist() == [8] * 6, name
        assert len(set(column(train, "camera"))) == (1 if name == "VehicleID" else 4), name
        if name != "VehicleX":
            test = getattr(datasets, name)(root, "test")
            counts = sum(column(test, "is_query")), sum(column(test, "is_gallery"))
            assert counts == ((18, 6) if name == "VehicleID" else (12, 24)), name
    assert len(Market1501(root / "Market-1501-v15.09.15")) == 48


def test_market_drops_junk_keeps_distractors_and_parses_base_names_only(tmp_path):
    names = ["-1_c1s1_0.jpg", "0000_c1s1_0.jpg", "0007_c2s1_0.jpg.jpg", "Thumbs.db"]
    root = lay_out(
        tmp_path / "9_c9", "query/0007_c1s1_1.jpg", *(f"bounding_box_test/{n}" for n in names)
    )
    assert summary(Market1501(root, "test")) == [
        ("0000_c1s1_0.jpg", 0, 0),
        ("0007_c2s1_0.jpg.jpg", 1, 1),
        ("0007_c1s1_1.jpg", 1, 0),
    ]
    with pytest.raises(FileNotFoundError, match="no bounding_box_train in"):
        Market1501(root)


def test_own_folders(tmp_path):
    plain = lay_out(tmp_path / "plain", "b.png", "a.JPG")
    assert summary(OwnReID(plain)) == [("a.JPG", -1, -1), ("b.png", -1, -1)]
    with pytest.raises(ValueError, match="Testing needs identities"):
        OwnReID(plain, "test")

    split = lay_out(
        tmp_path / "split", "train/x.jpg", "test/ann/1.jpg", "test/ann/2.jpg", "test/bo/3.jpg"
    )
    test = OwnReID(split, "test")
    assert summary(OwnReID(split)) == [("x.jpg", -1, -1)]
    assert summary(test) == [("1.jpg", 0, 0), ("2.jpg", 0, 1), ("3.jpg", 1, 2)]
    assert all(column(test, "is_query") + column(test, "is_gallery"))


def test_a_wrapping_folder_is_no_identity(tmp_path):
    with pytest.raises(ValueError, match="Testing needs identities"):
        OwnReID(lay_out(tmp_path, "images/1.jpg", "images/2.jpg"), "test")


def test_a_benchmark_sorted_into_folders_keeps_queries_and_cameras(tmp_path):
    lay_out(
        tmp_path, "query/7/7_c1_a.jpg", "test/7/7_c1_b.jpg", "test/7/7_c2.jpg", "test/8/8_c2.jpg"
    )
    dataset = OwnReID(tmp_path, "test")
    assert column(dataset, "camera") == [0, 0, 1, 1]
    assert column(dataset, "is_query") == [True, False, False, False]


CLEAN = "path,identity,camera\ncrops/é 1.jpg,ann,1\ncrops/2.jpg,ann,2\ncrops/3.jpg,bo,2\n"


def table(tmp_path, text):
    lay_out(tmp_path, "crops/é 1.jpg", "crops/2.jpg", "crops/3.jpg")
    (tmp_path / "list.csv").write_bytes(text.encode() if isinstance(text, str) else text)
    return tmp_path / "list.csv"


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace(",", ";").replace("\n", ";\n;;\n\n"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace("ann,1", "ann\xa0b,\uff11").replace("ann,2", "ann b,2"),
        CLEAN.replace("\n", ",remarks\n").replace("bo,2", "bo,2.0"),
        CLEAN.replace(",", " , ").replace("/", "\\"),
        "My crops\n\n" + CLEAN.replace("path,identity,camera", '"File",ID,Camera ID'),
    ],
)
def test_a_csv_reads_the_same_however_it_was_saved(tmp_path, text):
    assert summary(OwnReID(table(tmp_path, text))) == [
        ("2.jpg", 0, 1),
        ("3.jpg", 1, 1),
        ("é 1.jpg", 0, 0),
    ]


def test_a_single_camera_switches_the_camera_rule_off(tmp_path):
    assert column(OwnReID(table(tmp_path, CLEAN.replace(",2", ",1")), "test"), "camera") == [
        0,
        1,
        2,
    ]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (CLEAN.replace("3.jpg", "4.jpg"), r"line 4: there is no file.*4\.jpg"),
        (CLEAN.replace("3.jpg", "2.jpg"), "line 4.*listed twice"),
        (CLEAN.replace("bo,2", "bo"), "line 4: no camera"),
        (CLEAN.replace("bo,2", "bo,b,2"), "line 4: more cells"),
        (CLEAN.replace("camera", "camrea"), "is the column 'camrea' the camera"),
        (CLEAN.replace("camera", "split"), "line 2: split must be"),
        (CLEAN.partition("\n")[2], "no header"),
        (CLEAN.encode("cp1252"), "not UTF-8"),
        (CLEAN.replace("ann,2", "ann,1"), "its own camera"),
    ],
)
def test_a_bad_csv_names_the_line_and_the_cause(tmp_path, text, cause):
    with pytest.raises((ValueError, FileNotFoundError), match=cause):
        OwnReID(table(tmp_path, text), "test")


def test_erasing_fills_a_box_with_what_normalises_to_the_mean():
    np.random.seed(0)
    erased = [
        ReIDRandomErasing()(dict(img=np.zeros((128, 64, 3), np.uint8)))["img"] for _ in range(200)
    ]
    shares = np.array([image.any(2).mean() for image in erased])
    assert 0.4 < (shares > 0).mean() < 0.6
    assert 0.018 < shares[shares > 0].min() < shares.max() < 0.41
    mean, std = np.array([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])
    rgb = np.max(erased, axis=(0, 1, 2))[::-1] / 255
    np.testing.assert_allclose((rgb - mean) / std, mean, atol=0.01)
