"""Models registered in mmdet."""

from mmdet.registry import MODELS

from mmext_spcl.core.memory import HybridMemory, UnifiedContrastiveLoss
from mmext_spcl.core.network import EmbeddingNeck
from mmext_spcl.models.backbone import ReIDResNet
from mmext_spcl.models.spcl import SpCL

MODELS.register_module(module=EmbeddingNeck)
MODELS.register_module(module=HybridMemory)
MODELS.register_module(module=UnifiedContrastiveLoss)

__all__ = ["EmbeddingNeck", "HybridMemory", "ReIDResNet", "SpCL", "UnifiedContrastiveLoss"]
