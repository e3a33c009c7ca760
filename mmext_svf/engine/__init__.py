"""Hooks, registered in mmseg."""

from mmext_svf.engine.folds import place_fold
from mmext_svf.engine.split_guard import ClassSplitGuard
from mmext_svf.engine.visualization import EpisodeVisualizationHook, SingularValueHook

__all__ = ["ClassSplitGuard", "EpisodeVisualizationHook", "SingularValueHook", "place_fold"]
