"""Metrics registered in mmpretrain, and the guard of scores on own annotations."""

from mmext_mrmae.evaluation.guard import AnnotationGuard
from mmext_mrmae.evaluation.knn import KNNAccuracy

__all__ = ["AnnotationGuard", "KNNAccuracy"]
