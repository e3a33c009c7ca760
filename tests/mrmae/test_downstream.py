"""Detection and segmentation from one pre-training checkpoint, through mmdet and mmseg."""

import json
import shutil
import sys

import numpy as np
import pytest
import torch
from mmdet.apis import DetInferencer
from mmengine.optim import build_optim_wrapper
from mmengine.registry import DATASETS, MODELS, DefaultScope
from PIL import Image

from mmext.config.sections import sections
from mmext.engine.data import build_dataset
from mmext.engine.launch import run_toolbox_script
from mmext.engine.settings import resolve
from mmext.io.weights import WeightMismatchError, read_weights
from mmext_app.demo import detection
from mmext_app.demo.scenes import CLASSES, COLOURS
from mmext_mrmae import load_backbone
from mmext_mrmae.core.arch import ARCHS
from mmext_mrmae.datasets.coco import NamedCocoDataset
from mmext_mrmae.evaluation.coco import NamedCocoMetric
from tests.helpers import GOLDEN, REPO, assert_all_get_gradients, load_config, make_runner

RCNN = "mrmae/detection/mask-rcnn_convvit-base_16xb2-25e_coco.py"
VITDET = "mrmae/detection/vitdet_convvit-base_8xb2-25e_coco.py"
UPERNET = "mrmae/segmentation/upernet_convvit-base_8xb2-127e_ade20k.py"
TINY = "mrmae/detection/mask-rcnn_convvit-tiny_1xb2-50e_own.py"
CONFIGS = sorted(
    f"mrmae/{task}/{path.name}"
    for task in ("detection", "segmentation")
    for path in (REPO / "configs/mrmae" / task).glob("*.py")
)


@pytest.fixture(scope="module")
def voc(tmp_path_factory, scenes):
    """Both layouts at once: ADE20K's and PASCAL VOC's."""
    root = tmp_path_factory.mktemp("voc")
    for part, folders in dict(
        images=("images/training", "images/validation", "JPEGImages"),
        masks=("annotations/training", "annotations/validation", "SegmentationClass"),
    ).items():
        for folder in folders:
            shutil.copytree(scenes / part / "train", root / folder)
    (root / "ImageSets/Segmentation").mkdir(parents=True)
    for split in ("train", "val"):
        (root / f"ImageSets/Segmentation/{split}.txt").write_text("000\n001\n")
    (root / "own").symlink_to(scenes)
    return root


def small(name, checkpoint, objects, voc):
    """Put the tiny backbone into any config, and change sizes and paths to suit."""
    cfg = load_config(name, {"checkpoint": str(checkpoint), "train_cfg.max_epochs": 1})
    detects, model = "detection" in name, cfg.model
    cfg.data_root = str(objects if detects else voc / "own" if name.endswith("own.py") else voc)
    model.backbone.arch = "tiny"
    if model.backbone.dense.get("global_blocks"):
        model.backbone.dense.global_blocks = (1,)
    widths = dict(zip(ARCHS["base"].widths, ARCHS["tiny"].widths, strict=True))
    for section in sections(model):
        if isinstance(section.get("in_channels"), list):
            section["in_channels"] = [widths.get(n, n) for n in section["in_channels"]]
        section.update({k: 128 for k in ("in_channels", "channels") if section.get(k) == 768})
    for split in ("train", "val", "test"):
        loader = cfg[f"{split}_dataloader"]
        loader.update(batch_size=2 if split == "train" else 1, num_workers=0)
        loader.dataset.indices = 2
        if detects:
            loader.dataset.update(
                classes=COLOURS, ann_file="val.json", data_prefix=dict(img="images")
            )
    for section in sections([cfg.train_dataloader, cfg.test_dataloader, model]):
        section.update({k: (64, 64) for k in ("scale", "size", "crop_size") if section.get(k)})
    if detects:
        model.data_preprocessor.pad_size_divisor = 64
        model.train_cfg.rcnn.sampler.num = 8
        model.test_cfg.rpn.max_per_img = 4
        model.roi_head.bbox_head.update(num_classes=4, fc_out_channels=16)
        if model.roi_head.mask_head:
            model.roi_head.mask_head.num_classes = 4
    else:
        model.test_cfg.stride = (48, 48)
        if cfg.get("classes"):
            cfg.classes = ["background", *CLASSES]
    cfg.param_scheduler = cfg.param_scheduler[-1:]  # the warm-up is under one step here
    cfg.val_dataloader = cfg.val_evaluator = cfg.val_cfg = None
    return cfg


@pytest.mark.parametrize("name", CONFIGS)
def test_one_checkpoint_starts_every_config(name, tmp_path, monkeypatch, pretrained, objects, voc):
    small(name, pretrained, objects, voc).dump(config := tmp_path / "small.py")
    runner = make_runner(config, tmp_path / "first")
    runner._init_model_weights()
    model, source = runner.model, read_weights(pretrained)
    for key, value in model.state_dict().items():
        if key in source and not key.endswith(("pos_embed", "layout")):
            assert torch.equal(value.cpu(), source[key]), key
    log = next((tmp_path / "first").glob("*/*.log")).read_text()
    assert "New in the backbone: " in log
    assert "New outside the backbone: neck" in log
    batch = model.data_preprocessor(next(iter(runner.train_dataloader)), True)
    model.parse_losses(model(**batch, mode="loss"))[0].backward()
    assert_all_get_gradients(model)

    monkeypatch.setattr(sys, "argv", [])
    common = ["--work-dir", str(tmp_path / "run")]
    run_toolbox_script("train", [str(config), *common, *["--amp"] * ("tiny" in name)])
    run_toolbox_script("test", [str(config), str(tmp_path / "run"), *common])
    scores = json.loads(max((tmp_path / "run").glob("*/*.json")).read_text())
    kind = "bbox" if "faster" in name else "segm"
    assert (f"coco/{kind}_mAP" if "detection" in name else "mIoU") in scores


def test_the_authors_file_starts_a_detector_and_another_size_does_not(tmp_path, objects, voc):
    path = GOLDEN / "convmae.pth"
    cfg = small(TINY, path, objects, voc)
    resolve(cfg)
    with pytest.raises(WeightMismatchError, match="size mismatch"):
        MODELS.build(cfg.model.backbone).init_weights()
    plain = load_backbone(path)
    backbone = MODELS.build({**cfg.model.backbone, "arch": plain.arch, "dense": {}})
    backbone.init_weights()
    assert torch.equal(backbone.blocks3[0].attn.qkv.weight, plain.blocks3[0].attn.qkv.weight)


def optimizer_settings(name, overrides=None):
    cfg = load_config(name, overrides)
    with DefaultScope.overwrite_default_scope(cfg.default_scope), torch.device("meta"):
        model = MODELS.build(cfg.model)
        groups = build_optim_wrapper(model, cfg.optim_wrapper).optimizer.param_groups
    found = {p: (group["lr"], group["weight_decay"]) for group in groups for p in group["params"]}
    return {key: (p, *found[p]) for key, p in model.named_parameters() if p.requires_grad}


@pytest.mark.parametrize(
    ("name", "rate", "factor"), [(RCNN, 8e-5, 1), (VITDET, 1e-4, 0.8), (UPERNET, 1e-4, 0.75)]
)
def test_each_parameter_has_the_papers_rate_and_decay(name, rate, factor):
    settings = optimizer_settings(name)
    assert ("backbone.pos_embed" in settings) == (name != RCNN)
    for key, (parameter, found, decay) in settings.items():
        owner, part, block = [*key.split("."), ""][:3]
        layer = int(block) + 1 if part in ("blocks3", "position_bias") and block.isdigit() else 0
        if owner != "backbone" or (name, part) == (VITDET, "pos_embed"):
            layer = 12
        assert found == pytest.approx(rate * factor ** (12 - layer)), key
        weight = settings.get(key.replace(".bias", ".weight"), (parameter,))[0]
        exempt = {
            RCNN: weight.ndim == 1 or part == "position_bias",
            VITDET: weight.ndim == 1 or part == "pos_embed",
            UPERNET: parameter.ndim == 1,
        }
        assert (decay == 0) == exempt[name], key


def test_mmsegs_own_layer_decay_refuses_the_backbone():
    stock = dict(
        constructor="LearningRateDecayOptimizerConstructor",
        paramwise_cfg=dict(num_layers=11, decay_rate=0.75, decay_type="layer_wise"),
    )
    with pytest.raises(NotImplementedError):
        optimizer_settings(UPERNET, {"optim_wrapper": stock})


def test_classes_go_by_name_in_any_order(objects):
    def build(classes):
        files = dict(ann_file="val.json", data_prefix=dict(img="images"))
        return NamedCocoDataset(classes, data_root=str(objects), test_mode=True, **files)

    with pytest.raises(ValueError, match="names blue, but the annotations have red"):
        build(["red", "blue"])
    dataset, usual = build(COLOURS[::-1]), build(COLOURS)
    metric = NamedCocoMetric(classwise=True)
    metric.dataset_meta = dataset.metainfo
    for i in range(2):  # of three
        row = dataset.get_data_info(i)
        labels = torch.tensor([instance["bbox_label"] for instance in row["instances"]])
        assert labels.tolist() == [3 - x["bbox_label"] for x in usual.get_data_info(i)["instances"]]
        boxes = torch.tensor([instance["bbox"] for instance in row["instances"]])
        boxes[labels == 3] = 0  # miss every red object
        found = dict(bboxes=boxes, labels=labels, scores=torch.ones(len(labels)))
        metric.process({}, [dict(img_id=row["img_id"], ori_shape=(40, 80), pred_instances=found)])
    scores = metric.evaluate(2)
    assert (scores["coco/red_precision"], scores["coco/lime_precision"]) == (0, 1)
    nothing = {key: values[:0] for key, values in found.items()}
    metric.process({}, [dict(img_id=row["img_id"], ori_shape=(40, 80), pred_instances=nothing)])
    assert metric.evaluate(1) == {"coco/bbox_mAP": 0}


def test_upernets_masks_are_turned_and_checked(tmp_path, pretrained, objects, voc):
    root = shutil.copytree(voc, tmp_path / "voc")
    cfg = small(CONFIGS[-1], pretrained, objects, root)
    resolve(cfg)
    mask = np.asarray(Image.open(root / "SegmentationClass/000.png"))
    exif = Image.Exif()
    exif[0x0112] = 6
    for name in ("JPEGImages/000.jpg", "SegmentationClass/000.png"):
        Image.open(root / name).transpose(Image.Transpose.ROTATE_90).save(root / name, exif=exif)
    Image.fromarray(mask * 0 + 13).save(root / "SegmentationClass/001.png")
    with DefaultScope.overwrite_default_scope("mmseg"):
        dataset = build_dataset(cfg.test_dataloader)
    np.testing.assert_array_equal(dataset[0]["data_samples"].gt_sem_seg.data[0], mask)
    with pytest.raises(ValueError, match=r"001\.png holds the value 13"):
        dataset[1]


def test_ade20k_labels_equal_mmsegs_own(pretrained, objects, voc):
    cfg = small(UPERNET, pretrained, objects, voc)
    resolve(cfg)
    with DefaultScope.overwrite_default_scope("mmseg"):
        both = build_dataset(cfg.test_dataloader), DATASETS.build(cfg.test_dataloader.dataset)
    assert torch.equal(*(dataset[0]["data_samples"].gt_sem_seg.data for dataset in both))


def test_the_demo_draws_detections(tmp_path, pretrained):
    shutil.copytree(pretrained, tmp_path / "mrmae/pretrain")
    results = detection.run(tmp_path / "detection", images=4, epochs=1)
    assert [row.measure for row in results] == ["box AP50, %", "mask AP50, %"]
    assert (tmp_path / "detection/detections.png").is_file()
    detector = DetInferencer(weights=str(tmp_path / "detection/train/epoch_1.pth"))
    assert tuple(detector.model.dataset_meta["classes"]) == COLOURS
