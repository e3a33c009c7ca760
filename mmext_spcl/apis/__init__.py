"""The inferencer, which needs no toolbox, and what the commands call."""

from mmext_spcl.apis.inferencer import ReIDInferencer
from mmext_spcl.apis.inputs import list_crops

__all__ = ["ReIDInferencer", "list_crops"]
