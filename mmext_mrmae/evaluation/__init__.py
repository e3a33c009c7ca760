"""Metrics registered in mmpretrain."""

from mmext_mrmae.evaluation.knn import KNNAccuracy

__all__ = ["KNNAccuracy"]
