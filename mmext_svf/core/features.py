"""The first stage of segmenting by examples: from an image to a map of features."""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from mmext.backbones.vit import ViTBackbone
from mmext.kernels import fast_linears


def patch_features(backbone: nn.Module, inputs: Tensor) -> Tensor:
    """Return (N, C, h, w) unit features of normalised images. The cells tile each image.

    A ViT gives its last block's patches. Any other network gives its last two maps together,
    since the last alone is coarse.
    """
    if isinstance(backbone, ViTBackbone):
        return F.normalize(backbone.encode(inputs, [-1])[0][1].float())
    cell = cell_side(backbone)
    grid = [max(round(int(side) / cell), 1) for side in inputs.shape[2:]]
    maps = [_at_centres(F.normalize(x.float()), grid) for x in backbone(inputs)[-2:]]
    return F.normalize(torch.cat(maps, 1))


def cell_side(backbone: Any) -> int:
    """Return the input pixels along one cell of ``patch_features``."""
    return backbone.patch_embed.patch_size[0] if isinstance(backbone, ViTBackbone) else 16


def cells_of(features: Tensor) -> Tensor:
    """Return (C, h, w) features as (h * w, C)."""
    return features.flatten(1).T


def resized(image: np.ndarray, height: int, width: int) -> np.ndarray:
    """Resize an image or a float map without aliasing."""
    how = cv2.INTER_AREA if height * width < image.shape[0] * image.shape[1] else cv2.INTER_LINEAR
    return cv2.resize(image, (width, height), interpolation=how)


def call(function: Callable[..., Any], *args: Any) -> Any:
    return function(*args)


@dataclass(frozen=True)
class Encoder:
    """Takes (H, W, 3) 8-bit BGR images of any shape, and pads none.

    Attributes:
        normalise: Turns (N, 3, H, W) 8-bit BGR into the backbone's input, on its device.
        size: An image is resized to the area of a square with this side.
        run: Calls a function with its arguments, perhaps in mixed precision.
    """

    backbone: nn.Module
    normalise: Callable[[Tensor], Tensor]
    size: int
    run: Callable[..., Tensor] = call

    def __call__(self, image: np.ndarray) -> Tensor:
        """Return (C, h, w) unit features."""
        return self.each([image])[0]

    @torch.no_grad()
    def each(self, images: Sequence[np.ndarray]) -> list[Tensor]:
        """Return the features of several images. On a GPU, those of one shape share a batch."""
        inputs = [self.prepare(image) for image in images]
        batches = defaultdict(list)
        for i, x in enumerate(inputs):
            batches[i if x.is_cpu else x.shape].append(i)
        features: dict[int, Tensor] = {}
        for members in batches.values():
            batch = torch.cat([inputs[i] for i in members])
            with fast_linears(batch):
                maps = self.run(patch_features, self.backbone, batch)
            features.update(zip(members, maps, strict=True))
        return [features[i] for i in range(len(images))]

    def prepare(self, image: np.ndarray) -> Tensor:
        """Return the backbone's (1, 3, H, W) input."""
        cell, (height, width) = cell_side(self.backbone), image.shape[:2]
        cells = self.size / cell / math.sqrt(height * width)
        most = max(round(self.size / cell), 1) ** 2  # for a strip that is less than a cell wide
        rows, columns = (min(max(round(side * cells), 1), most) for side in (height, width))
        pixels = torch.from_numpy(resized(image, rows * cell, columns * cell))
        return self.normalise(pixels.permute(2, 0, 1)[None])


def _at_centres(x: Tensor, grid: list[int]) -> Tensor:
    """Resample a map whose outer cells sit on the image's corners, as few-shot backbones give."""
    edges = F.interpolate(x, [side + 1 for side in grid], mode="bilinear", align_corners=True)
    return F.avg_pool2d(edges, 2, 1)
