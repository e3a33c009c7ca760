"""The embedding network: a ResNet with last stride 1 or a ViT, pooling, BN and L2 normalisation."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from mmext.backbones.general import EmbeddingBackbone
from mmext.backbones.resnet import ResNetBackbone
from mmext.backbones.vit import NoPlainViTError, ViTBackbone
from mmext.io.checkpoints import StrPath
from mmext_spcl.core.checkpoint import fit_to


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
    """One of timm's ResNets, which returns its last stage.

    Args:
        ibn: Make it IBN-a: instance norm in the first norm of each block of layers 1 to 3.
        pretrained: A file has torchvision's keys or IBN-Net's.
        last_stride: The stride of layer 4.
    """

    def __init__(
        self,
        name: str = "resnet50.tv_in1k",
        ibn: bool = False,
        pretrained: bool | StrPath = True,
        last_stride: int = 1,
    ) -> None:
        if ibn and pretrained is True:
            raise ValueError("timm has no IBN-a weights: set pretrained to their path or URL.")
        super().__init__(name, pretrained, 1)
        for module in self.layer4[0].modules():
            if getattr(module, "stride", None) in (2, (2, 2)) and not list(module.children()):
                if not isinstance(module, nn.Conv2d):
                    raise ValueError(f"{name} downsamples by pooling; choose a plain ResNet.")
                module.stride = (last_stride, last_stride)
        self.strides = (self.strides[0] // 2 * last_stride,)
        if ibn:
            for block in (*self.layer1, *self.layer2, *self.layer3):
                block.bn1 = InstanceBatchNorm(block.bn1.num_features)

    def read_pretrained(self) -> dict[str, Tensor]:
        return fit_to(super().read_pretrained(), self.state_dict())


class ReIDViT(ViTBackbone):
    """A ViT whose embedding is its class token."""

    def forward(self, images: Tensor) -> tuple[Tensor]:
        return (self.encode(images, [-1])[0][0],)


def pretrained_backbone(name: str, **kwargs: Any) -> nn.Module:
    """The ``PretrainedBackbone`` of configs: any model of timm or open_clip, by name."""
    try:
        return ReIDViT(name, **kwargs)
    except NoPlainViTError:
        return EmbeddingBackbone(name, **kwargs)


BACKBONES: dict[str, Any] = dict(
    ReIDResNet=ReIDResNet, ReIDViT=ReIDViT, PretrainedBackbone=pretrained_backbone
)


class EmbeddingNeck(nn.Module):
    """Turns a backbone's last output, a map or a vector, into a unit fp32 embedding.

    Args:
        gem: Pool a map by its generalised mean, with a learnt power that starts at 3, instead of
            its mean. It suits maps that end in a ReLU: negative values count as 0.
    """

    def __init__(self, in_channels: int, gem: bool = False) -> None:
        super().__init__()
        self.feat_bn = nn.BatchNorm1d(in_channels)
        self.power = nn.Parameter(torch.tensor([3.0])) if gem else None

    def forward(self, outputs: Sequence[Tensor] | Tensor) -> Tensor:
        x = outputs if isinstance(outputs, Tensor) else outputs[-1]
        if x.ndim not in (2, 4) or x.shape[1] != self.feat_bn.num_features:
            raise ValueError(
                f"The backbone gives {tuple(x.shape)}, but the neck expects (N, C) or "
                f"(N, C, H, W) with C = in_channels = {self.feat_bn.num_features}."
            )
        return F.normalize(self.feat_bn(self._pool(x.float())))

    def _pool(self, x: Tensor) -> Tensor:
        if self.power is None:
            return x.mean((2, 3)) if x.ndim == 4 else x
        if x.ndim == 2:
            raise ValueError(
                "This backbone gives a vector, with nothing to pool: set model.neck.gem=False."
            )
        powers = (x.clamp(min=1e-6).log() * self.power).exp()  # faster than pow on a CPU
        return powers.mean((2, 3)).clamp(min=1e-30).pow(1 / self.power)
