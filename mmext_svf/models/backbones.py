"""The few-shot backbones, with their ImageNet weights."""

from typing import Any

from mmseg.registry import MODELS
from torch import nn

from mmext.io.weights import load_weights, pretrained_weights
from mmext_svf.core.backbones import DilatedResNet, StagedVGG
from mmext_svf.core.checkpoint import imagenet_backbone


@MODELS.register_module()
class FewShotResNet(DilatedResNet):
    """``DilatedResNet`` for OpenMMLab configs; see it for the other arguments.

    Args:
        pretrained: True downloads the weights that ``name`` names. A path or URL is read instead,
            with torchvision's keys or those of PSPNet's ``resnet50_v2.pth``.
    """

    def __init__(
        self, name: str = "resnet50.tv_in1k", pretrained: bool | str = True, **kwargs: Any
    ) -> None:
        super().__init__(name, **kwargs)
        self.name = name
        self.pretrained = pretrained

    def init_weights(self) -> None:
        if self.pretrained is True and isinstance(self.conv1, nn.Sequential):
            raise ValueError("Deep-stem weights are not on the hub: set pretrained to their file.")
        _load(self, self.name, self.pretrained)


@MODELS.register_module()
class FewShotVGG(StagedVGG):
    """``pretrained`` is True for the hub's VGG-16-BN, or a path or URL with torchvision's keys."""

    def __init__(self, pretrained: bool | str = True) -> None:
        super().__init__()
        self.pretrained = pretrained

    def init_weights(self) -> None:
        _load(self, "vgg16_bn.tv_in1k", self.pretrained)


def _load(backbone: nn.Module, name: str, pretrained: bool | str) -> None:
    if pretrained:
        state = imagenet_backbone(pretrained_weights(name, pretrained))
        load_weights(backbone, state, name if pretrained is True else str(pretrained))
