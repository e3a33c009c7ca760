"""Inferencers, which the commands call. They need no toolbox."""

from mmext_mrmae.apis.comparison import compare
from mmext_mrmae.apis.inferencers import (
    BackboneInferencer,
    FeatureInferencer,
    ReconstructionInferencer,
)

__all__ = ["BackboneInferencer", "FeatureInferencer", "ReconstructionInferencer", "compare"]
