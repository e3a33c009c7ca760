"""Hooks, registered in mmseg."""

from mmext_svf.engine.pictures import EpisodeVisualizationHook, SingularValueHook
from mmext_svf.engine.split_guard import ClassSplitGuard

__all__ = ["ClassSplitGuard", "EpisodeVisualizationHook", "SingularValueHook"]
