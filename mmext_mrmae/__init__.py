"""MR-MAE pre-training and the ConvMAE backbone.

This module and ``mmext_mrmae.core`` are plain PyTorch, and register ConvMAE with timm. Importing
``mmext_mrmae.plugin`` registers the adapters in mmpretrain.
"""

import mmext_mrmae.core.timm_models  # noqa: F401
from mmext_mrmae.core.backbone import ConvViTBackbone
from mmext_mrmae.core.checkpoint import load_backbone

BACKBONES: dict[str, type] = {"ConvMAE": ConvViTBackbone}
"""What the models of other plugins may borrow."""

__all__ = ["BACKBONES", "load_backbone"]
