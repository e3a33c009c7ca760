import shutil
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


def distinct(root, *paths):
    for path in paths:
        (lay_out(root, path) / path).write_text(path)
    return root


UNEVEN = [f"{name}/{i}.png" for name, n in (("a", 10), ("b", 3), ("c", 1)) for i in range(n)]


def test_without_a_val_folder_some_of_each_class_is_held_out(tmp_path):
    distinct(tmp_path, *UNEVEN)
    train, val = rows(tmp_path), rows(tmp_path, split="val")
    assert sorted([*train, *val]) == sorted(UNEVEN)
    assert (set(train.values()), set(val.values())) == ({0, 1, 2}, {0, 1})
    assert rows(tmp_path, split="all") == {**train, **val}
    counts = ImageFolder(tmp_path, "all").class_counts()
    assert counts == dict(a=(10, 10), b=(3, 3), c=(1, 1))


def test_renamed_and_copied_training_images_are_not_held_out(tmp_path):
    distinct(tmp_path, *UNEVEN)
    trained = set(rows(tmp_path))
    for path in UNEVEN:
        renamed = (tmp_path / path).rename(tmp_path / path.replace("/", "/img_"))
        shutil.copy(renamed, tmp_path / path.replace(".", " (1)."))
    held = [(tmp_path / path).read_text() for path in rows(tmp_path, split="val")]
    assert sorted(held) == sorted(2 * [*set(UNEVEN) - trained])


def test_a_released_run_keeps_its_split(tmp_path):
    """The expected names are those that the first release holds out."""
    lay_out(tmp_path / "train", *UNEVEN, "a/10.heic")
    lay_out(tmp_path, "eval/a/1.png", "test/a/1.png")
    assert list(rows(tmp_path, split="val", **ImageFolder.released_options)) == [
        "train/a/0.png",
        "train/a/8.png",
        "train/b/0.png",
    ]


def test_a_copy_in_two_splits_stops_new_runs_only(tmp_path):
    distinct(tmp_path, "train/a/1.jpg", "train/b/2.jpg", "valid/b/3.jpg")
    shutil.copy(tmp_path / "train/b/2.jpg", tmp_path / "valid/b/4.jpg")
    with pytest.raises(ValueError, match=r"in train and in val: .*2\.jpg and .*4\.jpg"):
        ImageFolder(tmp_path, with_label=False)
    assert len(ImageFolder(tmp_path, "val", **ImageFolder.released_options)) == 2


@pytest.mark.parametrize("layout", ["images/{}", "{}/images", "unpacked/{}"])
def test_splits_are_found_around_other_folders(tmp_path, layout):
    train, val = layout.format("Training"), layout.format("val2017")
    lay_out(tmp_path, f"{train}/a/1.jpg", f"{train}/b/2.jpg", f"{val}/b/3.jpg")
    assert rows(tmp_path) == {f"{train}/a/1.jpg": 0, f"{train}/b/2.jpg": 1}
    assert rows(tmp_path, split="val") == {f"{val}/b/3.jpg": 1}


def test_the_test_folder_is_never_used_for_validation(tmp_path):
    distinct(tmp_path, "train/a/1.jpg", "train/a/2.jpg", "train/b/1.jpg", "test/b/9.jpg")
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
        ([], "train", "No images in"),
        (["1.jpg", "2.jpg"], "train", "one folder per class"),
        (["a/1.jpg", "b/1.jpg", "3.jpg"], "train", r"3\.jpg is in no class folder"),
        (["a/1.jpg", "b/1.txt"], "train", "without images.*: b"),
        (["a/1.jpg", "b/1.jpg"], "val", "none can be held out"),
        (["train/a/1.jpg", "train/b/1.jpg", "val/B/1.jpg"], "val", "B is not in the training"),
        (["train/a/1.jpg", "train/b/1.jpg", "other/a/1.jpg"], "train", "split or one class"),
        (["seg_train/a/1.jpg", "seg_test/a/1.jpg"], "train", "seg_test looks like a split"),
    ],
)
def test_bad_folders_name_the_cause(tmp_path, paths, split, cause):
    with pytest.raises(ValueError, match=cause):
        ImageFolder(lay_out(tmp_path, *paths), split)
