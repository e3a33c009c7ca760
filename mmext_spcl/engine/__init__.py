"""Hooks registered in mmdet, and the rules for ``size``."""

from mmext_spcl.engine.memory_hook import HybridMemoryHook
from mmext_spcl.engine.ranking_hook import RankingHook
from mmext_spcl.engine.sizing import choose_size, place_size

__all__ = ["HybridMemoryHook", "RankingHook", "choose_size", "place_size"]
