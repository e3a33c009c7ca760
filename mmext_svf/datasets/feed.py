"""Episodes are made in the workers, and brought to the device ahead of the step."""

import torch
from torch.utils.data import DataLoader

from mmext.engine.feeds import Feed, feed_for
from mmext_svf.datasets.episodes import EpisodeDataset


@feed_for.register
def episode_feed(dataset: EpisodeDataset, loader: DataLoader, device: torch.device) -> Feed:
    return Feed(dataset, device)
