"""What the commands call."""

from mmext_svf.apis.folds import folds_table, run_folds

__all__ = ["folds_table", "run_folds"]
