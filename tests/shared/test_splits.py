import os
import shutil

import pytest

from mmext.data import digests
from mmext.data.splits import beside, by_split, check_disjoint, find_splits, hold_out, split_named
from tests.helpers import lay_out


def write(folder, contents):
    folder.mkdir(parents=True, exist_ok=True)
    paths = [folder / f"{content}.jpg" for content in contents]
    for path in paths:
        path.write_text(path.stem)
    return paths


@pytest.mark.parametrize(
    ("split", "names"),
    [
        ("train", ["Training", "train2017", "training_set", "bounding_box_train", "TrainData"]),
        ("val", ["VAL", "valid", "Validation", "val_images", "eval", "dev"]),
        ("test", ["Testing", "test set", "image_test"]),
        (None, ["test tube", "bullet_train", "trainval", "valley", "query", ""]),
    ],
)
def test_split_names(split, names):
    assert {split_named(name) for name in names} == {split}


def test_files_name_their_split_among_other_words(tmp_path):
    lay_out(tmp_path, "instances_train2017.json", "Valid.json", "train_val.json", "notes.json")
    found = {split: path.name for split, path in by_split(tmp_path.iterdir()).items()}
    assert found == dict(train="instances_train2017.json", val="Valid.json")


@pytest.mark.parametrize("annotated", [False, True])
@pytest.mark.parametrize(
    "layout",
    [
        dict(train=("Images/training", "masks/train"), val=("Images/Valid", "masks/val")),
        dict(train=("TRAIN/images", "TRAIN/Masks"), val=("valid/images", "valid/masks")),
        dict(train=("train/images", "train/masks")),
        {"": ("images", "masks")},
    ],
)
def test_splits_above_or_below_images(tmp_path, layout, annotated):
    lay_out(tmp_path, *(f"{folder}/1.png" for pair in layout.values() for folder in pair))
    found = find_splits(tmp_path, annotated=annotated)
    assert {s: (path, beside(tmp_path, path, "masks")) for s, path in found.items()} == {
        split: (tmp_path / images, tmp_path / masks) for split, (images, masks) in layout.items()
    }


def test_a_folder_called_images_hides_no_others(tmp_path):
    assert find_splits(lay_out(tmp_path, "images/1.jpg", "scans/2.jpg")) == {"": tmp_path}


@pytest.mark.parametrize(
    ("paths", "cause"),
    [
        (["train/1.jpg", "val/2.jpg", "valid/3.jpg"], "could be the val split"),
        (["photos/1.jpg", "valid/2.jpg"], "split or one class beside photos"),
        (["images/1.jpg", "images/val/2.jpg"], r"split or one class beside 1\.jpg"),
        (["images/train/1.jpg", "images/val/2.jpg", "test/3.jpg"], "beside images"),
    ],
)
def test_two_readings_are_refused(tmp_path, paths, cause):
    with pytest.raises(ValueError, match=cause):
        find_splits(lay_out(tmp_path, *paths))


def test_no_training_image_is_held_out_as_the_data_grows(tmp_path):
    paths, trained = write(tmp_path, range(400)), set()
    for count in range(12, 401, 4):
        held = hold_out(paths[:count], [i % 3 for i in range(count)])
        validated = {i for i in range(count) if held[i]}
        assert not validated & trained
        trained |= set(range(count)) - validated
        assert {i % 3 for i in validated} == {i % 3 for i in trained} == {0, 1, 2}
    assert 60 < len(validated) < 100


def test_copies_stay_together_whatever_their_names_and_classes(tmp_path):
    paths = write(tmp_path, range(40))
    held = hold_out(paths)
    copies = [shutil.copy(path, tmp_path / f"copy of {path.name}") for path in paths]
    assert hold_out(copies) == held
    both = hold_out(paths + copies, [0] * 40 + [1 + i // 20 for i in range(40)])
    assert both == held + held


def test_every_class_keeps_an_image_to_train_on(tmp_path):
    assert not any(hold_out(write(tmp_path, range(30)), range(30)))


def test_an_image_in_two_splits_is_named(tmp_path):
    train, val = write(tmp_path / "train", "abc"), write(tmp_path / "val", "de")
    check_disjoint(dict(train=train + train, val=val))
    val.append(shutil.copy(train[1], tmp_path / "val" / "f.jpg"))
    with pytest.raises(ValueError, match=r"in train and in val: .*b\.jpg and .*f\.jpg"):
        check_disjoint(dict(train=train, val=val))


def test_later_runs_read_only_changed_files(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    paths = write(tmp_path / "data", range(1000))
    before, read, digest = digests.file_digests(paths), [], digests._digest
    monkeypatch.setattr(digests, "_digest", lambda file: read.append(file) or digest(file))
    stat = paths[1].stat()
    paths[1].write_text("2")
    os.utime(paths[1], ns=(stat.st_atime_ns, stat.st_mtime_ns))
    assert digests.file_digests(paths) == [before[0], before[2], *before[2:]]
    assert read == [str(paths[1])]
