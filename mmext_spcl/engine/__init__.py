"""Hooks registered in mmdet."""

from mmext_spcl.engine.memory_hook import HybridMemoryHook
from mmext_spcl.engine.ranking_hook import RankingHook

__all__ = ["HybridMemoryHook", "RankingHook"]
