"""The saved labels, as pycocotools and the commands' reader see them."""

import json
import shutil

import numpy as np
import pytest
from PIL import Image
from pycocotools.coco import COCO

from mmext_app.studio.project import Content, Label, Labels, Project
from mmext_svf.apis.supports import read_supports

CLASSES = ("cat", "unused", "Kätzchen <b>")
VALUES = np.zeros((6, 8), np.uint8)
VALUES[1:5, 1:5], VALUES[2, 2], VALUES[3:, 6:] = 1, 0, 3
DRAWN = {"a.png": VALUES, "test/a.png": VALUES[::-1], "val/b.png": 0 * VALUES}


@pytest.fixture
def project(tmp_path):
    folder, labels = tmp_path / "photos", Labels(CLASSES)
    for shade, (name, values) in enumerate(DRAWN.items()):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("L", (8, 6), shade).save(folder / name)
        content = Content.of(folder, [name])[name]
        labels = labels.with_label(name, Label.of(values, CLASSES, content))
    project = Project(folder, tmp_path / "work")
    project.save(labels, 0.3)
    return project


def reopened(project):
    return Project(project.folder, project.work_dir)


def test_the_commands_read_every_label_whatever_its_folder_is_called(project):
    found = read_supports(project.file.parent)
    assert found.names == project.labels.shown == ("cat", "Kätzchen <b>")
    for image, (name, values) in zip(found.images, DRAWN.items(), strict=True):
        assert (project.folder / name).samefile(image.path)
        np.testing.assert_array_equal(found.labels(image), values.clip(max=2))


def test_it_is_plain_coco(project):
    coco = COCO(project.file)
    cat, kitten = coco.imgToAnns[1]
    np.testing.assert_array_equal(coco.annToMask(cat), VALUES == 1)
    assert (cat["bbox"], cat["area"], kitten["category_id"]) == ([1, 1, 4, 4], 15, 3)


def test_a_file_of_version_1_opens(tmp_path):
    (tmp_path / "a.png").write_bytes(b"")
    image = dict(id=1, file_name="../../a.png", height=2, width=2, file_size=0)
    nothing = dict(categories=[], images=[], annotations=[])
    content = dict(
        info=dict(mmext_studio=dict(version=1, folder="../..", threshold=0.4, set_aside=nothing)),
        categories=[dict(id=1, name="cat")],
        images=[dict(image, digest="e3b0c44298fc1c149afbf4c8996fb924")],
        annotations=[dict(image_id=1, category_id=1, segmentation=dict(size=[2, 2], counts="13"))],
    )
    (tmp_path / "work/labels").mkdir(parents=True)
    (tmp_path / "work/labels/train.json").write_text(json.dumps(content))
    project = Project(tmp_path, tmp_path / "work")
    assert project.threshold == 0.4
    assert project.labels.images["a.png"].painted(["cat"]).tolist() == [[0, 1], [1, 1]]


def test_the_work_follows_a_folder_that_moves_but_serves_no_other(project, tmp_path):
    copy = shutil.copytree(project.folder, tmp_path / "copy")
    with pytest.raises(ValueError, match=r"is for .*photos. Choose another --work-dir"):
        Project(copy, project.work_dir)
    shutil.rmtree(project.folder)
    moved = Project(copy, project.work_dir)
    assert (moved.labels.classes, moved.threshold) == (CLASSES, 0.3)
    np.testing.assert_array_equal(moved.labels.images["a.png"].painted(CLASSES), VALUES)
    assert len(read_supports(moved.file.parent).images) == 3


def test_a_label_waits_while_its_image_is_gone_or_another(project, tmp_path):
    backup = shutil.copytree(project.folder, tmp_path / "backup")
    (project.folder / "val/b.png").unlink()
    Image.new("L", (8, 6), 99).save(project.folder / "a.png")
    changed = reopened(project)
    assert set(changed.labels.set_aside) == {"a.png", "val/b.png"}
    assert len(read_supports(project.file.parent).images) == 1
    changed.save(changed.labels.renamed("cat", "lion"))
    shutil.copytree(backup, project.folder, dirs_exist_ok=True)
    label = reopened(project).labels.images["a.png"]
    np.testing.assert_array_equal(label.painted(["lion"]), VALUES == 1)


def test_labels_follow_files_that_are_numbered_anew(project):
    def follow(*names):
        project.save(reopened(project).labels.followed(folder, names))
        return {n: label.painted(CLASSES) for n, label in reopened(project).labels.images.items()}

    folder = project.folder
    (folder / "a.png").rename(removed := project.work_dir / "a.png")
    (folder / "test/a.png").rename(folder / "a.png")
    (folder / "val/b.png").rename(folder / "b.png")
    Image.new("L", (8, 6), 3).save(folder / "other.png")
    expected = {"a.png": DRAWN["test/a.png"], "b.png": DRAWN["val/b.png"]}
    np.testing.assert_equal(follow("a.png", "b.png", "other.png"), expected)
    removed.rename(folder / "c.png")
    np.testing.assert_equal(follow("c.png"), expected | {"c.png": VALUES})
    assert not project.labels.set_aside


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda text: text.replace('"version": 1', '"version": 2'), "version 2. Upgrade"),
        (lambda text: text.replace("mmext_studio", "other"), "has no 'mmext_studio'"),
        (lambda text: text.replace('"category_id": 3', '"category_id": 1'), "another program"),
        (lambda text: text[:-9], "Cannot read"),
    ],
)
def test_a_file_that_it_does_not_understand_is_left_alone(project, change, cause):
    project.file.write_text(text := change(project.file.read_text()))
    with pytest.raises(ValueError, match=cause):
        reopened(project)
    assert project.file.read_text() == text


def test_an_edit_that_cannot_be_saved_is_not_adopted(project):
    project.file.with_name(".train.json.partial").mkdir()
    with pytest.raises(OSError, match="train"):
        project.save(Labels())
    assert project.labels.classes == CLASSES


@pytest.mark.parametrize(
    ("name", "cause"),
    [(" ", "Type"), ("Background", "cannot be"), ("__ignore__", "cannot be"), (" CAT.", "already")],
)
def test_names_that_the_readers_would_change_are_refused(name, cause):
    with pytest.raises(ValueError, match=cause):
        Labels(CLASSES).with_class(name)


def test_only_a_class_that_is_marked_nowhere_can_be_deleted(project):
    assert project.labels.without_class("unused").classes == ("cat", "Kätzchen <b>")
    with pytest.raises(ValueError, match=r"still marked, as in a\.png"):
        project.labels.without_class("cat")
    for name in DRAWN:  # nobody can clear it there any more
        (project.folder / name).unlink()
    project.save(reopened(project).labels.without_class("cat"))
    assert list(reopened(project).labels.set_aside["a.png"].masks) == ["Kätzchen <b>"]
