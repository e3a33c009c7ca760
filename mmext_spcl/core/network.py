"""The embedding network: a ResNet with last stride 1 or a ViT, pooling, BN and L2 normalisation."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from mmext.backbones.embedding import ClassTokenViT, embedding_backbone
from mmext.backbones.resnet import ResNetBackbone
from mmext.io.checkpoints import StrPath
from mmext_spcl.core.checkpoint import fit_to

_STAGE_LENGTH = 16  # at length 1, a channel would vary by less than the eps of BN


class InstanceBatchNorm(nn.Module):
    """IBN-a's layer: instance norm on half of the channels, batch norm on the rest."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.IN = nn.InstanceNorm2d(channels // 2, affine=True)
        self.BN = nn.BatchNorm2d(channels - channels // 2)

    def forward(self, x: Tensor) -> Tensor:
        first, second = x.split([self.IN.num_features, self.BN.num_features], dim=1)
        return torch.cat([self.IN(first), self.BN(second)], dim=1)


class ReIDResNet(ResNetBackbone):
    """One of timm's ResNets, which returns its last three stages.

    Args:
        ibn: Make it IBN-a: instance norm in the first norm of each block of layers 1 to 3.
        pretrained: A file has torchvision's keys or IBN-Net's.
        last_stride: The stride of layer 4.
        frozen_stages: Leave the stem and this many layers as they are, BN's statistics included.
    """

    def __init__(
        self,
        name: str = "resnet50.tv_in1k",
        ibn: bool = False,
        pretrained: bool | StrPath = True,
        last_stride: int = 1,
        frozen_stages: int = 0,
    ) -> None:
        if ibn and pretrained is True:
            raise ValueError("timm has no IBN-a weights: set pretrained to their path or URL.")
        super().__init__(name, pretrained, 3)
        for module in self.layer4[0].modules():
            if getattr(module, "stride", None) in (2, (2, 2)) and not list(module.children()):
                if not isinstance(module, nn.Conv2d):
                    raise ValueError(f"{name} downsamples by pooling; choose a plain ResNet.")
                module.stride = (last_stride, last_stride)
        self.strides = (*self.strides[:2], self.strides[2] // 2 * last_stride)
        if ibn:
            for block in (*self.layer1, *self.layer2, *self.layer3):
                block.bn1 = InstanceBatchNorm(block.bn1.num_features)
        layers = [f"layer{stage + 1}" for stage in range(frozen_stages)]
        self._frozen = ["conv1", "bn1", *layers] if layers else []
        for layer in self._frozen:
            self.get_submodule(layer).requires_grad_(False)

    def train(self, mode: bool = True) -> "ReIDResNet":
        super().train(mode)
        for layer in self._frozen:
            self.get_submodule(layer).eval()
        return self

    def read_pretrained(self) -> dict[str, Tensor]:
        return fit_to(super().read_pretrained(), self.state_dict())


BACKBONES: dict[str, Any] = dict(
    ReIDResNet=ReIDResNet, ReIDViT=ClassTokenViT, PretrainedBackbone=embedding_backbone
)


class EmbeddingNeck(nn.Module):
    """Turns a backbone's last output, a map or a vector, into a unit fp32 embedding.

    Args:
        gem: Pool a map by its generalised mean, with a learnt power that starts at 3, instead of
            its mean. It suits maps that end in a ReLU: negative values count as 0.
        stages: Pool this many of the last outputs, and join them with equal weights. The earlier
            ones keep colour and texture. It needs ``in_channels`` for each, which is the default.
    """

    def __init__(
        self, in_channels: int | Sequence[int], gem: bool = False, stages: int = 1
    ) -> None:
        super().__init__()
        self.widths = [in_channels] if isinstance(in_channels, int) else [*in_channels][-stages:]
        self.feat_bn = nn.BatchNorm1d(sum(self.widths))
        self.power = nn.Parameter(torch.tensor([3.0])) if gem else None

    def forward(self, outputs: Sequence[Tensor] | Tensor) -> Tensor:
        used = [outputs] if isinstance(outputs, Tensor) else outputs[-len(self.widths) :]
        for x, width in zip(used, self.widths, strict=True):
            if x.ndim not in (2, 4) or x.shape[1] != width:
                raise ValueError(
                    f"The backbone gives {tuple(x.shape)}, but the neck expects (N, C) or "
                    f"(N, C, H, W) with C = in_channels = {width}."
                )
        parts = [self._pool(x.float()) for x in used]
        if len(parts) > 1:
            parts = [torch.cat([_STAGE_LENGTH * F.normalize(part) for part in parts], dim=1)]
        return F.normalize(self.feat_bn(parts[0]))

    def _pool(self, x: Tensor) -> Tensor:
        if self.power is None:
            return x.mean((2, 3)) if x.ndim == 4 else x
        if x.ndim == 2:
            raise ValueError(
                "This backbone gives a vector, with nothing to pool: set model.neck.gem=False."
            )
        powers = (x.clamp(min=1e-6).log() * self.power).exp()  # faster than pow on a CPU
        return powers.mean((2, 3)).clamp(min=1e-30).pow(1 / self.power)
