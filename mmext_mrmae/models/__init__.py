"""Models registered in mmpretrain."""

from mmpretrain.registry import MODELS

import mmext.engine.logs  # noqa: F401
from mmext_mrmae.core.backbone import ConvViTBackbone
from mmext_mrmae.core.classifier import MeanNormNeck
from mmext_mrmae.core.clip_teacher import ClipTeacher
from mmext_mrmae.core.pyramids import PooledLevel, SimplePyramid, StridedLevel
from mmext_mrmae.core.timm_teacher import TimmTeacher
from mmext_mrmae.models.ensemble import EnsembleClassifier
from mmext_mrmae.models.mrmae import MRMAE

MODELS.register_module("ConvMAE", module=ConvViTBackbone)
for _plain in (ClipTeacher, TimmTeacher, MeanNormNeck, PooledLevel, SimplePyramid, StridedLevel):
    MODELS.register_module(module=_plain)

__all__ = [
    "MRMAE",
    "ClipTeacher",
    "ConvViTBackbone",
    "EnsembleClassifier",
    "MeanNormNeck",
    "TimmTeacher",
]
