"""The inferencer, which needs no toolbox, and what the commands call."""

from mmext_svf.apis.fitting import FitReport, fit
from mmext_svf.apis.inferencer import FewShotInferencer
from mmext_svf.apis.supports import Box

__all__ = ["Box", "FewShotInferencer", "FitReport", "fit"]
