"""Hooks registered in mmpretrain."""

from mmext_mrmae.engine.class_names import ClassNamesGuard
from mmext_mrmae.engine.layer_decay import BackboneLayerDecay
from mmext_mrmae.engine.reconstruction import ReconstructionHook

__all__ = ["BackboneLayerDecay", "ClassNamesGuard", "ReconstructionHook"]
