"""Inferencers, which the commands call."""

from mmext.stack import register

register("MR-MAE", "mmext_mrmae")

from mmext_mrmae.apis.inferencers import FeatureInferencer, ReconstructionInferencer  # noqa: E402

__all__ = ["FeatureInferencer", "ReconstructionInferencer"]
