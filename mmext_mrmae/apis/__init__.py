"""Inferencers, which the commands call. Only reconstructing needs a toolbox."""

from mmext_mrmae.apis.inferencers import FeatureInferencer, ReconstructionInferencer

__all__ = ["FeatureInferencer", "ReconstructionInferencer"]
