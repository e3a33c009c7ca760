from pathlib import Path

import pytest

from mmext_mrmae.datasets import ImageFolder
from tests.helpers import lay_out


def rows(root, **arguments):
    dataset = ImageFolder(root, **arguments)
    infos = map(dataset.get_data_info, range(len(dataset)))
    return {Path(i["img_path"]).relative_to(root).as_posix(): i.get("gt_label") for i in infos}


def test_a_class_missing_from_val_shifts_no_label(tmp_path):
    lay_out(tmp_path, "train/a/1.jpg", "train/b/1.jpg", "train/c/1.jpg", "Valid/c/2.jpg")
    assert rows(tmp_path, split="val") == rows(tmp_path, split="test") == {"Valid/c/2.jpg": 2}


def test_without_a_val_folder_a_fifth_of_each_class_is_held_out(tmp_path):
    paths = [f"{name}/{i}.png" for name, n in (("a", 10), ("b", 3), ("c", 1)) for i in range(n)]
    lay_out(tmp_path, *paths)
    train, val = rows(tmp_path), rows(tmp_path, split="val")
    assert sorted([*train, *val]) == sorted(paths)
    assert sorted(val.values()) == [0, 0, 1]
    assert rows(tmp_path, split="all") == {**train, **val}


def test_the_test_folder_is_never_used_for_validation(tmp_path):
    lay_out(tmp_path, "train/a/1.jpg", "train/a/2.jpg", "train/b/1.jpg", "test/b/9.jpg")
    assert list(rows(tmp_path, split="val").values()) == [0]
    assert rows(tmp_path, split="test") == {"test/b/9.jpg": 1}


def test_pretraining_does_not_see_the_val_folder(tmp_path):
    lay_out(tmp_path, "train/a/1.jpg", "train/2.jpg", "val/a/3.jpg")
    assert list(rows(tmp_path, with_label=False)) == ["train/2.jpg", "train/a/1.jpg"]


def test_a_class_called_train(tmp_path):
    lay_out(tmp_path, "bus/1.jpg", "train/1.jpg")
    assert rows(tmp_path) == {"bus/1.jpg": 0, "train/1.jpg": 1}


def test_clutter_links_and_odd_names(tmp_path):
    root = lay_out(tmp_path / "data", "é f/A.JPG", "b.webp", "._b.webp", "Thumbs.db", "notes.txt")
    lay_out(root, ".ipynb_checkpoints/b.png", "__MACOSX/b.png")
    (root / "linked").symlink_to(lay_out(tmp_path / "elsewhere", "c.jpeg"))
    (root / "é f" / "loop").symlink_to(root)
    assert list(rows(root, with_label=False)) == ["b.webp", "linked/c.jpeg", "é f/A.JPG"]


@pytest.mark.parametrize(
    ("paths", "split", "cause"),
    [
        ([], "train", "No pictures in"),
        (["1.jpg", "2.jpg"], "train", "one folder per class"),
        (["a/1.jpg", "b/1.jpg", "3.jpg"], "train", r"3\.jpg is in no class folder"),
        (["a/1.jpg", "b/1.heic"], "train", "without pictures.*: b"),
        (["a/1.jpg", "b/1.jpg"], "val", "none can be held out"),
        (["train/a/1.jpg", "train/b/1.jpg", "val/B/1.jpg"], "val", "B is not in the training"),
        (["train/a/1.jpg", "train/b/1.jpg", "eval/a/1.jpg"], "train", "split or one class"),
        (["seg_train/a/1.jpg", "seg_test/a/1.jpg"], "train", "seg_test looks like a split"),
    ],
)
def test_bad_folders_name_the_cause(tmp_path, paths, split, cause):
    with pytest.raises(ValueError, match=cause):
        ImageFolder(lay_out(tmp_path, *paths), split)
