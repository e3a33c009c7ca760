"""Hooks registered in mmdet, and the rules that settle a config."""

from mmext_spcl.engine.memory_hook import HybridMemoryHook
from mmext_spcl.engine.ranking_hook import RankingHook
from mmext_spcl.engine.released import keep_released_network, keep_released_settings
from mmext_spcl.engine.safeguard import SafeguardHook
from mmext_spcl.engine.sizing import choose_size, place_size

__all__ = [
    "HybridMemoryHook",
    "RankingHook",
    "SafeguardHook",
    "choose_size",
    "keep_released_network",
    "keep_released_settings",
    "place_size",
]
