"""The toolboxes' steps that our test pipelines use, with their names, arguments and results.

Any other argument, such as ``keep_ratio``, is left to the toolboxes.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn

from mmext.inference.building import NeedsToolbox

Sample = dict[str, Any]
_FILTERS: dict[tuple[str, str], Any] = {
    ("cv2", "bilinear"): cv2.INTER_LINEAR,
    ("cv2", "bicubic"): cv2.INTER_CUBIC,
    ("pillow", "bilinear"): Image.Resampling.BILINEAR,
    ("pillow", "bicubic"): Image.Resampling.BICUBIC,
}


@dataclass
class Resize:
    """``scale`` is a side, or the width and the height."""

    scale: Any
    backend: str = "cv2"
    interpolation: str = "bilinear"

    def __post_init__(self) -> None:
        if (self.backend, self.interpolation) not in _FILTERS:
            raise NeedsToolbox(f"The pipeline resizes with {self.backend}'s {self.interpolation}")

    def __call__(self, sample: Sample) -> Sample:
        image, how = sample["img"], _FILTERS[self.backend, self.interpolation]
        size = self._size(*image.shape[:2])
        if self.backend == "cv2":
            return dict(img=cv2.resize(image, size, interpolation=how))
        return dict(img=np.array(Image.fromarray(image).resize(size, how)))

    def _size(self, height: int, width: int) -> tuple[int, int]:
        return pair(self.scale)


class ResizeEdge(Resize):
    """``scale`` is the short edge."""

    edge = "short"

    def _size(self, height: int, width: int) -> tuple[int, int]:
        if width < height:
            return self.scale, int(self.scale * height / width)
        return int(self.scale * width / height), self.scale


@dataclass
class CenterCrop:
    """``crop_size`` is a side, or the width and the height."""

    crop_size: Any

    def __call__(self, sample: Sample) -> Sample:
        image, (width, height) = sample["img"], pair(self.crop_size)
        top, left = (max(round(n / 2), 0) for n in np.subtract(image.shape[:2], (height, width)))
        return dict(img=image[top : top + height, left : left + width])


@dataclass
class Pack:
    def __call__(self, sample: Sample) -> Sample:
        return dict(inputs=torch.from_numpy(sample["img"].transpose(2, 0, 1).copy()))


class Normaliser(nn.Module):
    """Normalises 8-bit BGR images.

    Args:
        mean: Per channel of the result, from 0 to 255, like ``std``.
        **bases: For a subclass's other base.
    """

    mean: Tensor
    std: Tensor

    def __init__(
        self, mean: Sequence[float], std: Sequence[float], to_rgb: bool = False, **bases: Any
    ) -> None:
        super().__init__(**bases)
        self.to_rgb = to_rgb
        self.register_buffer("mean", torch.tensor(mean).view(-1, 1, 1), persistent=False)
        self.register_buffer("std", torch.tensor(std).view(-1, 1, 1), persistent=False)

    def normalise(self, images: Tensor) -> Tensor:
        images = images.to(self.mean.device)
        return ((images.flip(-3) if self.to_rgb else images).float() - self.mean) / self.std

    def forward(self, batch: dict[str, Any]) -> dict[str, Any]:
        return dict(inputs=self.normalise(batch["inputs"]))


def pair(size: Any) -> tuple[int, int]:
    return (size, size) if isinstance(size, int) else (size[0], size[1])
