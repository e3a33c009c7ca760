"""Detection and UperNet on what labelling tools export."""

import shutil

import numpy as np
import pytest
import torch
from mmengine.evaluator import Evaluator
from mmengine.registry import DefaultScope

from mmext.engine.data import build_dataset
from mmext.engine.settings import resolve
from tests import exports
from tests.exports import NAMES, SPLITS, export, label_map, objects_in, write, write_image
from tests.helpers import load_config, make_runner

MASK_RCNN = "mrmae/detection/mask-rcnn_convvit-tiny_1xb2-50e_own.py"
FASTER_RCNN = "mrmae/detection/faster-rcnn_convvit-tiny_1xb2-50e_own.py"
UPERNET = "mrmae/segmentation/upernet_convvit-tiny_1xb8-10e_own.py"
VOC_UPERNET = "mrmae/segmentation/upernet_convvit-tiny_1xb8-10e_voc-layout.py"


def build(name, root, **overrides):
    """Return the settled config, and its training and validation data."""
    cfg = load_config(name, dict(overrides, data_root=str(root)))
    resolve(cfg)
    with DefaultScope.overwrite_default_scope(cfg.default_scope):
        return cfg, build_dataset(cfg.train_dataloader), build_dataset(cfg.val_dataloader)


def paths(dataset):
    return [dataset.get_data_info(i)["img_path"] for i in range(len(dataset))]


@pytest.mark.parametrize("layout", exports.OUTLINES + exports.BOXES)
def test_every_export_trains_on_its_objects_and_scores_them_fully(tmp_path, layout):
    masks = layout in exports.OUTLINES
    config = MASK_RCNN if masks else FASTER_RCNN
    cfg, train, val = build(config, export(tmp_path, layout), scale=(40, 40))
    classes = train.metainfo["classes"]
    assert classes == val.metainfo["classes"]
    assert cfg.model.roi_head.bbox_head.num_classes == 2
    assert train.class_counts() == dict.fromkeys(NAMES, (4, 4))
    with DefaultScope.overwrite_default_scope("mmdet"):
        evaluator = Evaluator(cfg.val_evaluator)
    evaluator.dataset_meta = val.metainfo
    for index, number in enumerate(SPLITS["val"]):
        sample = val[index]["data_samples"]
        perfect = dict(
            bboxes=torch.tensor([box for _, box in objects_in(number)]).float(),
            labels=torch.tensor([classes.index(name) for name in NAMES]),
            masks=torch.from_numpy(label_map(number) == np.reshape([1, 2], (2, 1, 1))),
            scores=torch.ones(2),
        )
        torch.testing.assert_close(sample.gt_instances.bboxes.tensor, perfect["bboxes"])
        assert torch.equal(sample.gt_instances.labels, perfect["labels"])
        if masks:
            np.testing.assert_array_equal(sample.gt_instances.masks.masks, perfect["masks"])
        evaluator.process([dict(sample.metainfo, pred_instances=perfect)])
    scores = evaluator.evaluate(len(val))
    assert (scores["coco/bbox_mAP"], scores.get("coco/segm_mAP")) == (1, 1 if masks else None)


def test_boxes_alone_point_to_their_config(tmp_path):
    with pytest.raises(ValueError, match=r"Mask R-CNN needs: 8\. Boxes alone train faster-rcnn"):
        build(MASK_RCNN, export(tmp_path, exports.voc_files))


def test_training_images_stay_out_of_validation(tmp_path):
    exports.plain_coco(tmp_path, "result", range(9))
    _, train, val = build(MASK_RCNN, tmp_path)
    assert len(val) > 0
    assert sorted(paths(train) + paths(val)) == sorted(map(str, tmp_path.glob("images/*")))

    options = {"data_root": str(tmp_path), "train_dataloader.dataset.ann_file": "result.json"}
    with pytest.raises(ValueError, match="held out for validation are trained on"):
        make_runner(MASK_RCNN, tmp_path / "run", dict(options, checkpoint=None)).train()

    root = export(tmp_path / "copied", exports.roboflow_coco)
    shutil.copy(root / "train/0.jpg", root / "valid/4.jpg")
    with pytest.raises(ValueError, match=r"same image .*0\.jpg and .*4\.jpg"):
        build(MASK_RCNN, root)


def test_weights_are_not_scored_on_classes_in_another_order(tmp_path):
    options = dict(data_root=str(export(tmp_path / "data", exports.plain_coco)), checkpoint=None)
    model = make_runner(FASTER_RCNN, tmp_path, options).model
    meta = dict(dataset_meta=dict(classes=NAMES[::-1]))
    torch.save(dict(state_dict=model.state_dict(), meta=meta), path := tmp_path / "a.pth")
    with pytest.raises(ValueError, match="are bolt, nut, but this data's are nut, bolt"):
        make_runner(FASTER_RCNN, tmp_path, dict(options, load_from=str(path))).test()


@pytest.mark.parametrize("layout", [*exports.MASKS, exports.cvat_coco])
def test_upernet_reads_every_export(tmp_path, layout):
    cfg, train, val = build(UPERNET, export(tmp_path, layout))
    assert cfg.model.decode_head.num_classes == 3
    assert list(train.class_counts().items())[1:] == [(name, (4, 4)) for name in NAMES]
    np.testing.assert_array_equal(val[0]["data_samples"].gt_sem_seg.data[0], label_map(4))


def test_upernet_holds_out_of_a_lone_train_folder(tmp_path):
    exports.roboflow_masks(tmp_path, "train", range(9))
    write_image(tmp_path / "previews/0.jpg", 0)
    _, train, val = build(UPERNET, tmp_path)
    assert train.metainfo["classes"] == ("background", *NAMES)
    assert sorted(paths(train) + paths(val)) == sorted(map(str, tmp_path.glob("train/*.jpg")))


def write_voc_layout(root, values):
    for split, numbers in SPLITS.items():
        write(root / f"ImageSets/Segmentation/{split}.txt", "\n".join(map(str, numbers)))
        for number in numbers:
            write_image(root / f"JPEGImages/{number}.jpg", number)
            mask = np.array(values, np.uint8)[label_map(number)]
            write(root / f"SegmentationClass/{number}.png", mask)
    return root


@pytest.mark.parametrize("config", [UPERNET, VOC_UPERNET])
@pytest.mark.parametrize(("values", "labels"), [((0, 255, 0), (0, 1, 0)), ((0, 1, 255),) * 2])
def test_255_is_the_one_class_unless_masks_hold_1_beside_it(tmp_path, config, values, labels):
    _, _, val = build(config, write_voc_layout(tmp_path, values), classes=["background", "nut"])
    mask = val[0]["data_samples"].gt_sem_seg.data[0]
    np.testing.assert_array_equal(mask, np.take(labels, label_map(4)))


def test_upernet_refuses_masks_that_its_names_do_not_fit(tmp_path):
    with pytest.raises(ValueError, match=r"None of the 4 masks .* shows a class"):
        build(VOC_UPERNET, write_voc_layout(tmp_path, (0, 255, 0)))
    write(write_voc_layout(tmp_path, (0, 1, 2)) / "classes.txt", "floor\nnut\nbolt")
    with pytest.raises(ValueError, match="may start at the value 0"):
        build(UPERNET, tmp_path)


def test_the_voc_layout_follows_cvats_colours_by_name(tmp_path):
    write_voc_layout(tmp_path, [(0, 0, 0), (9, 200, 9), (250, 50, 83)])
    write(tmp_path / "labelmap.txt", "bolt:250,50,83::\nnut:9,200,9::")
    _, _, val = build(VOC_UPERNET, tmp_path, classes=["background", *NAMES])
    np.testing.assert_array_equal(val[0]["data_samples"].gt_sem_seg.data[0], label_map(4))
