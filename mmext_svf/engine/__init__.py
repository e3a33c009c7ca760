"""Hooks, registered in mmseg."""

from mmext_svf.engine.folds import place_fold
from mmext_svf.engine.pictures import EpisodeVisualizationHook, SingularValueHook
from mmext_svf.engine.split_guard import ClassSplitGuard

__all__ = ["ClassSplitGuard", "EpisodeVisualizationHook", "SingularValueHook", "place_fold"]
