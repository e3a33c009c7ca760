"""On a GPU, no head or backbone needs the host within a step."""

import pytest
import torch

from mmext.engine.static_steps import HostUse
from mmext.kernels import gpu_forms
from mmext_svf import apply_svf
from mmext_svf.core.backbones import FewShotViT
from mmext_svf.core.base_learner import BaseLearner
from mmext_svf.core.heads import BAM, PFENet
from mmext_svf.core.segmentor import Segmentor, episode_losses
from tests.mrmae.small import VIT_SIZES


@pytest.mark.parametrize("kind", [BAM, PFENet])
@gpu_forms()
def test_a_two_shot_step_on_a_vit_stays_on_the_device(kind):
    backbone = apply_svf(FewShotViT(out_indices=(0, 1, 1), **VIT_SIZES), names="blocks")
    options = dict(shots=2) if kind is BAM else dict(bins=(4, 2))
    learner = BaseLearner(backbone.channels[-1], 3, 4) if kind is BAM else None
    model = Segmentor(backbone, kind(backbone.channels, 4, **options), learner).train()
    images, masks = torch.randn(2, 3, 3, 28, 42), torch.randint(2, (2, 3, 28, 42))
    own_labels = torch.tensor([1, 2])
    with HostUse(images.device) as host:
        prediction = model(images[:, 0], images[:, 1:], masks[:, 1:], own_labels)
        sum(episode_losses(prediction, masks[:, 0], masks.sum()).values()).backward()
    assert host.found == []
