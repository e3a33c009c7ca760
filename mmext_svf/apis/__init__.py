"""The inferencer, and what the commands call."""

from mmext.stack import register

register("SVF", "mmext_svf")

from mmext_svf.apis.folds import folds_table, run_folds  # noqa: E402
from mmext_svf.apis.inferencer import FewShotInferencer  # noqa: E402

__all__ = ["FewShotInferencer", "folds_table", "run_folds"]
