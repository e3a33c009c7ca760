"""Models registered in mmpretrain."""

from mmpretrain.registry import MODELS

from mmext_mrmae.core.clip_teacher import ClipTeacher
from mmext_mrmae.core.timm_teacher import TimmTeacher
from mmext_mrmae.models.backbone import ConvMAE
from mmext_mrmae.models.ensemble import EnsembleClassifier
from mmext_mrmae.models.mrmae import MRMAE
from mmext_mrmae.models.neck import MeanNormNeck

MODELS.register_module(module=ClipTeacher)
MODELS.register_module(module=TimmTeacher)

__all__ = ["MRMAE", "ClipTeacher", "ConvMAE", "EnsembleClassifier", "MeanNormNeck", "TimmTeacher"]
