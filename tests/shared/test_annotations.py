"""Annotation files with faults and rare shapes. Whole exports are in the tasks' own tests."""

import base64
import io

import numpy as np
import pytest
from PIL import Image, ImageOps

from mmext.data.annotations import AnnotationReader, find_annotations, read_annotations, shapes
from mmext.data.legends import Legend
from mmext.data.masked_images import OutlinedImage
from mmext.messages import ManyProblems
from tests import exports
from tests.exports import HEIGHT, WIDTH, write, write_image


@pytest.fixture
def root(tmp_path):
    write_image(tmp_path / "0.jpg", 0)
    return tmp_path


def read_coco(root, changes, **options):
    content = exports.coco([0])
    content["annotations"] += [{**content["annotations"][0], **change} for change in changes]
    write(root / "a.json", content)
    return read_annotations(root / "a.json", **options).images[0].instances


def test_every_unusable_object_is_counted(root):
    changes = [
        dict(image_id=7),
        dict(category_id=0),
        dict(bbox=[50, 0, 5, 5]),
        dict(bbox=[3, 3, 0, 5], segmentation=[]),
        dict(bbox=[0.1, 0.1, 0.5, 0.5]),
        dict(bbox=[1, 1, float("nan"), 5]),
        dict(segmentation=dict(size=[2, 2], counts=[1, 3])),
        dict(segmentation=dict(size=[HEIGHT, WIDTH], counts=[10**6])),
    ]
    with pytest.raises(ManyProblems, match=r"cannot be used: 8\..*skip_invalid") as caught:
        read_coco(root, changes)
    assert len(caught.value.problems) == 1 + 8
    assert len(read_coco(root, changes, skip_invalid=True)) == 2


def test_only_brush_masks_stop_being_crowds(root):
    brush = dict(iscrowd=1, segmentation=dict(size=[HEIGHT, WIDTH], counts=[5, 795]))
    changes = [brush, dict(brush, attributes=dict(occluded=False)), dict(iscrowd="0")]
    for crowds, expected in {None: [1, 0, 0], "ignore": [1, 1, 0], "objects": [0, 0, 0]}.items():
        assert [found.crowd for found in read_coco(root, changes, crowds=crowds)[2:]] == expected


def test_cvats_turned_box_is_where_it_was_drawn(root):
    turned = dict(bbox=[10, 8, 12, 4], segmentation=[], attributes=dict(rotation=90, track_id=3))
    found = read_coco(root, [turned])[-1]
    assert found.box == pytest.approx((14, 4, 18, 16))
    assert found.attributes["track_id"] == 3


@pytest.mark.parametrize("turn", [5, 6, 7, 8])
def test_objects_drawn_on_a_photos_stored_pixels_turn_with_it(tmp_path, turn):
    exports.cvat_coco(tmp_path, "train", [0])
    exif = Image.Exif()
    exif[0x0112] = turn
    path = tmp_path / "images/Train/frame_0.jpg"
    Image.fromarray(exports.label_map(0)).save(path, "PNG", exif=exif)
    upright = np.asarray(ImageOps.exif_transpose(Image.open(path)))
    for label, found in enumerate(read_annotations(tmp_path).images[0].instances, 1):
        np.testing.assert_array_equal(shapes.decode(found.outline, WIDTH, HEIGHT), upright == label)
        assert found.box == Image.fromarray(upright == label).getbbox()


def test_labelmes_shapes_groups_and_layers(root):
    Image.new("1", (3, 2), 1).save(patch := io.BytesIO(), "PNG")
    patch = base64.b64encode(patch.getvalue()).decode()
    rows = [
        ("nut", "rectangle", [[0, 0], [10, 10]], dict(group_id=0)),
        ("nut", "mask", [[12, 1], [14, 2]], dict(group_id=0, mask=patch)),
        ("bolt", "circle", [[30, 10], [33, 14]], {}),
        ("_background_", "rectangle", [[2, 2], [4, 4]], {}),
        ("__ignore__", "rectangle", [[0, 8], [10, 12]], {}),
    ]
    drawn = [dict(label=a, shape_type=b, points=c, **rest) for a, b, c, rest in rows]
    write(root / "0.json", dict(exports.labelme(0), shapes=drawn))
    found = read_annotations(root)
    (image,) = found.images
    assert found.classes == ["bolt", "nut"]
    np.testing.assert_allclose([o.box for o in image.objects], [(0, 0, 15, 10), (25, 5, 35, 15)])
    assert [o.area for o in image.objects] == [106, pytest.approx(25 * np.pi, abs=3)]
    expected = np.zeros((HEIGHT, WIDTH))
    expected[:10, :10] = expected[1:3, 12:15] = 1
    expected[2:4, 2:4], expected[8:12, :10] = 0, -1
    painted = OutlinedImage.of(image, dict(nut=1)).read(Legend.of(["nut"]))
    np.testing.assert_array_equal(painted, expected)


@pytest.mark.parametrize(
    ("layout", "file", "content", "message"),
    [
        (exports.yolo_boxes, "labels/a/0.txt", "2 0.5 0.5 0.2 0.2", "line 1: 2 is not the number"),
        (exports.yolo_boxes, "labels/a/0.txt", "0 20 10 8 4", "shares of the image's size"),
        (exports.yolo_boxes, "labels/a/0.txt", "0,0.5,0.5,0.2,0.2", r"0\.txt, line 1"),
        (exports.yolo_boxes, "labels/a/4.txt", exports.yolo(4), r"4\.txt annotates no image"),
        (exports.yolo_boxes, "labels/a/0.xml", exports.voc(0), "Set the data sets' format"),
        (exports.voc_files, "Annotations/0.xml", exports.voc(0)[:99], r"Cannot read .*0\.xml"),
        (exports.voc_files, "Annotations/0.xml", "", r"Cannot read .*0\.xml"),
        (exports.labelme_files, "val/4.json", '{"shapes": [', r"Cannot read .*4\.json"),
        (exports.voc_files, "Annotations/0.xml", exports.voc(0).replace("nut", "Nut"), "'Nut' and"),
        (exports.yolo_boxes, "data.yaml", "{nc: 2, train: x, val: y}", r"data\.yaml names are not"),
        (exports.labelme_files, "val/4.json", "", r"Cannot read .*4\.json"),
        (exports.labelme_files, "val/4.json", dict(exports.labelme(4), imageWidth=9), "for 9x20"),
        (exports.roboflow_coco, "valid/_annotations.coco.json", "", "Cannot read .*valid"),
        (exports.plain_coco, "val.json", exports.coco([9]), r"9\.jpg, which is not in"),
        (exports.loose_coco, "train_old.json", exports.coco([0]), r"Both .* annotate .*0\.jpg"),
    ],
    ids=lambda value: getattr(value, "__name__", ""),
)
def test_a_bad_file_is_named(tmp_path, layout, file, content, message):
    write(exports.export(tmp_path, layout) / file, content)
    with pytest.raises((ValueError, OSError), match=message):
        find_annotations(AnnotationReader(tmp_path))


@pytest.mark.parametrize("layout", [exports.yolo_boxes, exports.voc_files, exports.cvat_coco])
def test_an_export_in_a_folder_of_its_own_keeps_its_splits(tmp_path, layout):
    exports.export(tmp_path / "test run 3", layout)
    splits = find_annotations(AnnotationReader(tmp_path))
    assert {name: len(found.images) for name, found in splits.items()} == dict(train=4, val=3)


def test_only_yolo_takes_an_image_without_a_file_for_empty(tmp_path):
    for layout, folder, count in (
        (exports.yolo_boxes, "images/a", 5),
        (exports.labelme_files, "train", 4),
    ):
        root = exports.export(tmp_path / layout.__name__, layout)
        write_image(root / folder / "new.jpg", 9)
        assert len(find_annotations(AnnotationReader(root))["train"].images) == count
