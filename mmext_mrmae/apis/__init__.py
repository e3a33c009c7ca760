"""Inferencers, which the commands call. They need no toolbox."""

from mmext_mrmae.apis.inferencers import FeatureInferencer, ReconstructionInferencer

__all__ = ["FeatureInferencer", "ReconstructionInferencer"]
