"""Turning the backbone's outputs into the feature pyramids of detection and segmentation."""

from collections.abc import Sequence

from timm.layers import LayerNorm2d
from torch import Tensor, nn
from torch.nn import functional as F

from mmext.compat import GELU


def _halve(x: Tensor) -> Tensor:
    return F.max_pool2d(x, 2, ceil_mode=True)


class PooledLevel(nn.Module):
    """Adds a level at stride 32 by max pooling, as the paper's Mask R-CNN does ahead of its FPN."""

    def forward(self, stages: Sequence[Tensor]) -> tuple[Tensor, ...]:
        return *stages, _halve(stages[-1])


class StridedLevel(nn.Module):
    """Adds a level at stride 32 by a conv, which has no padding in the authors' UperNet."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.fpn = nn.Sequential(
            nn.Conv2d(channels, channels, 3, 2), nn.SyncBatchNorm(channels), GELU()
        )

    def forward(self, stages: Sequence[Tensor]) -> tuple[Tensor, ...]:
        height, width = stages[-1].shape[2:]
        return *stages, self.fpn(F.pad(stages[-1], (0, max(3 - width, 0), 0, max(3 - height, 0))))


class SimplePyramid(nn.Module):
    """ViTDet's pyramid: five levels at strides 4 to 64, all from the last stage."""

    def __init__(self, in_channels: int, out_channels: int = 256) -> None:
        super().__init__()
        half, quarter = in_channels // 2, in_channels // 4
        rescalers: list[tuple[list[nn.Module], int]] = [
            (
                [
                    nn.ConvTranspose2d(in_channels, half, 2, 2),
                    LayerNorm2d(half),
                    GELU(),
                    nn.ConvTranspose2d(half, quarter, 2, 2),
                ],
                quarter,
            ),
            ([nn.ConvTranspose2d(in_channels, half, 2, 2)], half),
            ([], in_channels),
            ([nn.MaxPool2d(2, ceil_mode=True)], in_channels),
        ]
        self.levels = nn.ModuleList(
            nn.Sequential(
                *layers,
                nn.Conv2d(width, out_channels, 1, bias=False),
                LayerNorm2d(out_channels),
                nn.Conv2d(out_channels, out_channels, 3, padding=1, bias=False),
                LayerNorm2d(out_channels),
            )
            for layers, width in rescalers
        )

    def forward(self, stages: Sequence[Tensor]) -> tuple[Tensor, ...]:
        levels = [level(stages[-1]) for level in self.levels]
        return *levels, levels[-1][..., ::2, ::2]
