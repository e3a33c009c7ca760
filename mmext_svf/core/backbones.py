"""The backbones of the few-shot papers. Each returns (f2, f3, f4)."""

import re
from bisect import bisect_right
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from mmext.backbones.base import NamedBackbone
from mmext.backbones.general import MapBackbone
from mmext.backbones.resnet import ResNetBackbone
from mmext.backbones.vit import NoPlainViTError, ViTBackbone
from mmext.io.checkpoints import StrPath

_VGG_STAGES = (0, 7, 14, 24, 34, 43)
"""Where ``layer0`` to ``layer4`` begin and end in torchvision's ``features``."""
_FLAT_STEM = dict(
    conv1="conv1.0", bn1="conv1.1", conv2="conv1.3", bn2="conv1.4", conv3="conv1.6", bn3="bn1"
)


class FewShotResNet(ResNetBackbone):
    """One of timm's ResNets, with layers 3 and 4 at stride 8.

    Args:
        pretrained: A file has torchvision's keys, or those of PSPNet's ``resnet50_v2.pth``.
        deep_stem: Use PSPNet's stem of three 3x3 convs, as the authors do.
        contract_dilation: Halve the dilation in each layer's first block, which preserves what the
            strided network computed. Default: yes, except with the deep stem, whose published
            PFENet and BAM weights were trained without.
        **kwargs: Passed to timm.
    """

    def __init__(
        self,
        name: str = "resnet50.tv_in1k",
        pretrained: bool | StrPath = True,
        deep_stem: bool = False,
        contract_dilation: bool | None = None,
        **kwargs: Any,
    ) -> None:
        stem: dict[str, Any] = dict(stem_type="deep", stem_width=64) if deep_stem else {}
        super().__init__(name, pretrained, 3, **{"output_stride": 8, **stem, **kwargs})
        if contract_dilation is False or (contract_dilation is None and deep_stem):
            for layer in (self.layer3, self.layer4):
                convs = [m for m in layer.modules() if getattr(m, "kernel_size", 1) == (3, 3)]
                for conv in convs:
                    conv.dilation, conv.padding = convs[-1].dilation, convs[-1].padding

    def read_pretrained(self) -> dict[str, Tensor]:
        if self.pretrained is True and isinstance(self.conv1, nn.Sequential):
            raise ValueError("Deep-stem weights are not on the hub: set pretrained to their file.")
        state = super().read_pretrained()
        stem = _FLAT_STEM if "conv3.weight" in state else {}
        return {re.sub(r"^\w+", lambda m: stem.get(m[0], m[0]), k): v for k, v in state.items()}


class FewShotVGG(NamedBackbone):
    """VGG-16 with BN. Each stage ends in its pooling, which rounds up; the last has none.

    Args:
        pretrained: A file has torchvision's keys.
    """

    channels, strides = (256, 512, 512), (8, 16, 16)

    def __init__(self, pretrained: bool | StrPath = True) -> None:
        from torchvision.models import vgg

        super().__init__("vgg16_bn.tv_in1k", pretrained)
        features = list(vgg.make_layers(vgg.cfgs["D"], batch_norm=True))
        for layer in features:
            if isinstance(layer, nn.MaxPool2d):
                layer.ceil_mode = True
        self.layer0, self.layer1, self.layer2, self.layer3, self.layer4 = (
            nn.Sequential(*features[start:end]) for start, end in pairwise(_VGG_STAGES)
        )

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        x = self.layer0(images.contiguous(memory_format=torch.channels_last))
        f2 = self.layer2(self.layer1(x))
        f3 = self.layer3(f2)
        return f2, f3, self.layer4(f3)

    def read_pretrained(self) -> dict[str, Tensor]:
        def staged(match: re.Match[str]) -> str:
            stage = bisect_right(_VGG_STAGES, int(match[1])) - 1
            return f"layer{stage}.{int(match[1]) - _VGG_STAGES[stage]}"

        state = super().read_pretrained()
        return {re.sub(r"^features\.(\d+)", staged, key): value for key, value in state.items()}


class FewShotViT(ViTBackbone):
    """Three blocks' patch tokens, as maps at half the patch's stride.

    Args:
        out_indices: The blocks.
    """

    def __init__(
        self,
        name: str = "vit_small_patch14_reg4_dinov2.lvd142m",
        out_indices: Sequence[int] = (-4, -1, -1),
        **kwargs: Any,
    ) -> None:
        super().__init__(name, **kwargs)
        self.out_indices = out_indices
        self.channels *= len(out_indices)
        self.strides = (self.strides[0] // 2,) * len(out_indices)

    def forward(self, images: Tensor) -> tuple[Tensor, ...]:
        return tuple(_to_corners(x) for _, x in self.encode(images, self.out_indices))


class FewShotMaps(MapBackbone):
    """Any other model's last three maps. Those that tile the image come at half their stride."""

    def __init__(self, name: str, **kwargs: Any) -> None:
        super().__init__(name, **kwargs)
        if not self.spans_corners:
            self.strides = tuple(stride // 2 for stride in self.strides)

    def forward(self, images: Tensor) -> tuple[Tensor, ...]:
        maps = super().forward(images)
        return maps if self.spans_corners else tuple(map(_to_corners, maps))


def pretrained_backbone(name: str, **kwargs: Any) -> NamedBackbone:
    """The ``PretrainedBackbone`` of configs: any model of timm or open_clip, by name."""
    try:
        return FewShotViT(name, **kwargs)
    except NoPlainViTError:
        return FewShotMaps(name, **kwargs)


def _to_corners(x: Tensor) -> Tensor:
    """Sample patches at their centres and edges: the heads put a map's corners on the image's."""
    size = [2 * int(side) + 3 for side in x.shape[2:]]
    padded = F.pad(x, (1, 1, 1, 1), "replicate")
    return F.interpolate(padded, size, mode="bilinear", align_corners=True)[..., 1:-1, 1:-1]


BACKBONES: dict[str, Any] = dict(
    FewShotResNet=FewShotResNet,
    FewShotVGG=FewShotVGG,
    FewShotViT=FewShotViT,
    PretrainedBackbone=pretrained_backbone,
)
