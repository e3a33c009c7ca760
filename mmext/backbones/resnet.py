"""timm's ResNets."""

from typing import Any

import torch
from torch import Tensor, nn

from mmext.backbones.base import NamedBackbone
from mmext.io.checkpoints import StrPath


class ResNetBackbone(NamedBackbone):
    """A ResNet under timm's key names, which returns its last ``outputs`` stages.

    Args:
        **kwargs: Passed to timm.
    """

    def __init__(self, name: str, pretrained: bool | StrPath, outputs: int, **kwargs: Any) -> None:
        import timm

        super().__init__(name, pretrained)
        options = {"num_classes": 0, **kwargs}
        resnet = timm.create_model(name, **options) if timm.is_model(name) else None
        if not isinstance(resnet, timm.models.ResNet):
            raise ValueError(f"'{name}' is none of timm's ResNets, such as resnet50.tv_in1k.")
        self.conv1: nn.Module = resnet.conv1
        self.bn1, self.act1, self.maxpool = resnet.bn1, resnet.act1, resnet.maxpool
        self.layer1, self.layer2 = resnet.layer1, resnet.layer2
        self.layer3, self.layer4 = resnet.layer3, resnet.layer4
        self.channels = tuple(stage["num_chs"] for stage in resnet.feature_info[-outputs:])
        self.strides = tuple(stage["reduction"] for stage in resnet.feature_info[-outputs:])

    def forward(self, images: Tensor) -> tuple[Tensor, ...]:
        x = self._stem(images.contiguous(memory_format=torch.channels_last))
        f2 = self.layer2(self.layer1(x))
        f3 = self.layer3(f2)
        return (f2, f3, self.layer4(f3))[-len(self.channels) :]

    def compiled_regions(self) -> list[tuple[nn.Module, str]]:
        """The blocks, and the stem, whose map is as large as any of theirs."""
        blocks = (*self.layer1, *self.layer2, *self.layer3, *self.layer4)
        return [(self, "_stem"), *((block, "forward") for block in blocks)]

    def _stem(self, x: Tensor) -> Tensor:
        return self.maxpool(self.act1(self.bn1(self.conv1(x))))
