"""Models, registered in mmseg."""

from mmseg.registry import MODELS

import mmext.engine.logs  # noqa: F401
from mmext_svf.core.backbones import BACKBONES, FewShotResNet, FewShotVGG
from mmext_svf.core.heads import BAM, Baseline, PFENet
from mmext_svf.core.ridge import RidgeHead
from mmext_svf.models.base_learner import BaseLearnerHead
from mmext_svf.models.preprocessor import EpisodePreprocessor
from mmext_svf.models.segmentor import BasePSPNet, FewShotSegmentor
from mmext_svf.models.wrapper import svf_backbone

for _head in (BAM, Baseline, PFENet):
    MODELS.register_module(f"{_head.__name__}Head", module=_head)
for _name, _backbone in BACKBONES.items():
    MODELS.register_module(_name, module=_backbone)
MODELS.register_module(module=RidgeHead)

__all__ = [
    "BaseLearnerHead",
    "BasePSPNet",
    "EpisodePreprocessor",
    "FewShotResNet",
    "FewShotSegmentor",
    "FewShotVGG",
    "svf_backbone",
]
