"""The model that needs no checkpoint: a pre-trained backbone, by name."""

import re
from collections.abc import Sequence
from typing import Any

from mmext.backbones.base import IMAGENET_MEAN, IMAGENET_STD
from mmext.backbones.factory import is_backbone_name
from mmext.data.crops import Crop
from mmext.data.reader import Reader
from mmext.io.checkpoints import StrPath
from mmext_spcl.apis.inputs import Item, evenly
from mmext_spcl.core.size import Size, median_aspect, shaped

DEFAULT_BACKBONE = "vit_small_patch16_224.dino"
_AREA = 256 * 128
_MOST_MEASURED = 500


def backbone_named(weights: StrPath | None) -> str | None:
    """Return the backbone that ``weights`` stands for, or None if it is a checkpoint's place."""
    if weights is None:
        return DEFAULT_BACKBONE
    return str(weights) if is_backbone_name(weights) else None


def size_for(items: Sequence[Item], reader: Reader) -> Size:
    """Return the height and width that training would choose for these crops."""

    def as_crop(item: Item) -> Crop:
        if isinstance(item, Crop):
            return item
        height, width = reader.read(item).shape[:2]
        return Crop("", box=(0, 0, width, height))

    aspect = median_aspect([as_crop(item) for item in evenly(items, _MOST_MEASURED)])
    return shaped(_AREA, aspect) if aspect else shaped(_AREA)


def untrained_config(name: str) -> dict[str, Any]:
    """Return what inference reads of a config, as the ``own`` ones have it, for a backbone."""
    size = shaped(_AREA)
    preprocessor = dict(
        type="ReIDDataPreprocessor",
        mean=[255 * value for value in IMAGENET_MEAN],
        std=[255 * value for value in IMAGENET_STD],
        to_rgb=True,
    )
    backbone: dict[str, Any] = dict(type="PretrainedBackbone")
    neck: dict[str, Any] = {}
    if re.match(r"resnet\d+\.", name):  # its earlier stages keep colour and texture
        backbone, neck = dict(type="ReIDResNet", last_stride=2), dict(gem=True, stages=3)
    resize = dict(type="Resize", scale=size[::-1], backend="pillow", interpolation="bicubic")
    return dict(
        default_scope="mmdet",
        size=size,
        pipeline_size=size,
        linked=dict(size=size, pipeline_size=size),
        model=dict(
            type="SpCL",
            data_preprocessor=preprocessor,
            backbone=dict(backbone, name=name, pretrained=True),
            neck=dict(neck, type="EmbeddingNeck"),
            bn_group_size=None,
        ),
        test_dataloader=dict(dataset=dict(pipeline=[resize, dict(type="PackReIDImage")])),
        default_hooks=dict(
            memory=dict(
                type="HybridMemoryHook",
                eps="auto",
                k1="auto",
                centre_cameras=True,
                camera_aware=True,
            )
        ),
    )
