"""Models registered in mmdet."""

from mmdet.registry import MODELS

import mmext.engine.logs  # noqa: F401
from mmext_spcl.core.memory import ClusterMemory, HybridMemory, UnifiedContrastiveLoss
from mmext_spcl.core.network import BACKBONES, EmbeddingNeck, ReIDResNet
from mmext_spcl.models.spcl import SpCL
from mmext_spcl.models.tracking import TrackerReID

for _name, _backbone in BACKBONES.items():
    MODELS.register_module(_name, module=_backbone)
for _module in (ClusterMemory, EmbeddingNeck, HybridMemory, UnifiedContrastiveLoss):
    MODELS.register_module(module=_module)

__all__ = [
    "ClusterMemory",
    "EmbeddingNeck",
    "HybridMemory",
    "ReIDResNet",
    "SpCL",
    "TrackerReID",
    "UnifiedContrastiveLoss",
]
