"""The features that a fitted model reads, in two steps so that tuning repeats only the second."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from mmext.backbones.vit import ViTBackbone

DEPTHS = 3


class Lower(NamedTuple):
    """What the blocks that are never tuned give for N images of h x w patches.

    Attributes:
        features: (N, h, w, 2 C).
        tokens: The input of the upper blocks.
    """

    features: Tensor
    tokens: Tensor


def deepest(features: Tensor) -> Tensor:
    """Return the last block's part of (N, h, w, 3 C) features, as (N, C, h, w)."""
    return features[..., -int(features.shape[3]) // DEPTHS :].permute(0, 3, 1, 2)


class LayeredViT(ViTBackbone):
    """Gives each patch a unit vector from the end of each third of its blocks.

    The last says what a patch shows. The earlier ones keep its colour, texture and inner layout.
    """

    @property
    def upper_blocks(self) -> nn.Module:
        return self._third(2)

    def forward(self, images: Tensor) -> Tensor:
        """Return (N, h, w, 3 C) for images whose sides are whole numbers of patches."""
        return self.upper(self.lower(images))

    def lower(self, images: Tensor) -> Lower:
        rows, columns = (int(side) // self.strides[0] for side in images.shape[2:])
        patches = self.patch_embed(self.normalise(images))
        first = self._third(0)(self.norm_pre(self._add_positions(patches, rows, columns)))
        second = self._third(1)(first)
        return Lower(torch.cat([self._unit(x, rows, columns) for x in (first, second)], 3), second)

    def upper(self, lower: Lower) -> Tensor:
        rows, columns = map(int, lower.features.shape[1:3])
        last = self._unit(self.upper_blocks(lower.tokens), rows, columns)
        return torch.cat([lower.features, last], 3)

    def _third(self, number: int) -> nn.Module:
        count = len(self.blocks)
        return self.blocks[number * count // DEPTHS : (number + 1) * count // DEPTHS]

    def _unit(self, tokens: Tensor, rows: int, columns: int) -> Tensor:
        patches = F.normalize(self.norm(tokens[:, -rows * columns :]).float(), dim=2)
        return patches.reshape(-1, rows, columns, self.channels[0])
