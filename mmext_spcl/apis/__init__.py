"""The inferencer, and what the commands call."""

from mmext.stack import register

register("SpCL", "mmext_spcl")

from mmext_spcl.apis.inferencer import ReIDInferencer  # noqa: E402
from mmext_spcl.apis.inputs import list_crops  # noqa: E402
from mmext_spcl.apis.radii import compare_radii  # noqa: E402

__all__ = ["ReIDInferencer", "compare_radii", "list_crops"]
