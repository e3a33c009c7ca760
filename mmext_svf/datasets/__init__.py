"""Data sets and transforms, registered in mmseg."""

from mmext_svf.datasets.benchmarks import Coco20i, Fss1000, Pascal5i
from mmext_svf.datasets.episodes import BaseClassDataset, EpisodeDataset
from mmext_svf.datasets.feed import episode_feed
from mmext_svf.datasets.own import OwnMasks
from mmext_svf.datasets.transforms import FitToCanvas, ForegroundCrop, RandomBlur, RandomRescale

__all__ = [
    "BaseClassDataset",
    "Coco20i",
    "EpisodeDataset",
    "FitToCanvas",
    "ForegroundCrop",
    "Fss1000",
    "OwnMasks",
    "Pascal5i",
    "RandomBlur",
    "RandomRescale",
    "episode_feed",
]
