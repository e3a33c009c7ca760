"""Data sets registered in mmpretrain."""

from mmext_mrmae.datasets.feed import PhotoFeed
from mmext_mrmae.datasets.folder import ImageFolder
from mmext_mrmae.datasets.knn import KNNDataset

__all__ = ["ImageFolder", "KNNDataset", "PhotoFeed"]
