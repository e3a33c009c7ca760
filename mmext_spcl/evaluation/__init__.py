"""Metrics registered in mmdet."""

from mmext_spcl.evaluation.metric import RetrievalMetric

__all__ = ["RetrievalMetric"]
