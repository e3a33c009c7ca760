"""The inferencer, which needs no toolbox, and what the commands call."""

from mmext_svf.apis.inferencer import FewShotInferencer

__all__ = ["FewShotInferencer"]
