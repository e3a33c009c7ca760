"""Hooks registered in mmpretrain."""

from mmext_mrmae.engine.channels import size_classifier
from mmext_mrmae.engine.class_names import ClassNamesGuard
from mmext_mrmae.engine.layer_decay import BackboneLayerDecay
from mmext_mrmae.engine.reconstruction import ReconstructionHook

__all__ = ["BackboneLayerDecay", "ClassNamesGuard", "ReconstructionHook", "size_classifier"]
