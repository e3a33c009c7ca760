"""MR-MAE pre-training and the ConvMAE backbone.

This module and ``mmext_mrmae.core`` are plain PyTorch. Importing ``mmext_mrmae.plugin``
registers the adapters in mmpretrain.
"""

from mmext_mrmae.core.checkpoint import load_backbone

__all__ = ["load_backbone"]
