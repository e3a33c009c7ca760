"""Models registered in mmdet."""

from mmdet.registry import MODELS

import mmext.engine.logs  # noqa: F401
from mmext_spcl.core.memory import ClusterMemory, HybridMemory, UnifiedContrastiveLoss
from mmext_spcl.core.network import BACKBONES, EmbeddingNeck, ReIDResNet, ReIDViT
from mmext_spcl.models.spcl import SpCL

for _module in (
    *BACKBONES.values(),
    ClusterMemory,
    EmbeddingNeck,
    HybridMemory,
    UnifiedContrastiveLoss,
):
    MODELS.register_module(module=_module)

__all__ = [
    "ClusterMemory",
    "EmbeddingNeck",
    "HybridMemory",
    "ReIDResNet",
    "ReIDViT",
    "SpCL",
    "UnifiedContrastiveLoss",
]
