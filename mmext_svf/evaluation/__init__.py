"""Metrics, registered in mmseg."""

from mmext_svf.evaluation.metric import FewShotMetric

__all__ = ["FewShotMetric"]
