"""BAM's base learner, for inference. mmseg trains it, as ``BaseLearnerHead``, under these keys."""

from collections import OrderedDict
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from mmext_svf.core.matching import resize


class BaseLearner(nn.Module):
    """PSPNet's head, on a backbone's last output."""

    def __init__(self, in_channels: int, num_classes: int, channels: int = 512) -> None:
        super().__init__()
        width = in_channels // 4
        self.psp_modules = nn.ModuleList(
            nn.Sequential(nn.AdaptiveAvgPool2d(side), _conv(in_channels, width, 1))
            for side in (1, 2, 3, 6)
        )
        self.bottleneck = _conv(in_channels + 4 * width, channels, 3)
        self.conv_seg = nn.Conv2d(channels, num_classes, 1)

    def forward(self, features: Sequence[Tensor]) -> Tensor:
        x = features[-1]
        pooled = (resize(branch(x), x.shape[2:]) for branch in self.psp_modules)
        return self.conv_seg(self.bottleneck(torch.cat([x, *pooled], 1)))


def _conv(inputs: int, outputs: int, size: int) -> nn.Sequential:
    conv = nn.Conv2d(inputs, outputs, size, padding=size // 2, bias=False)
    return nn.Sequential(OrderedDict(conv=conv, bn=nn.BatchNorm2d(outputs), activate=nn.ReLU()))
