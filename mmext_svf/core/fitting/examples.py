"""Labelled images at the model's size, and augmented crops of them."""

import math
from dataclasses import dataclass

import cv2
import numpy as np
import torch
from torch import Tensor

from mmext.data.masks import IGNORE
from mmext_svf.core.canvas import MEAN_BGR
from mmext_svf.core.fitting.ridge import CELLS, cell_shares

SAMPLES = 4 * CELLS
"""Labels are kept at so many points along a patch's side."""

_ZOOMS = (0.7, 1.4)
_STRETCH = 1.15
_DEGREES = 15
_CONTRAST, _BRIGHTNESS = 0.25, 25


@dataclass(frozen=True)
class Example:
    """An image of h x w patches.

    Attributes:
        image: 8-bit BGR.
        labels: (SAMPLES h, SAMPLES w): 0 for background, the classes from 1, and ``IGNORE``.
    """

    image: np.ndarray
    labels: np.ndarray

    @classmethod
    def of(cls, image: np.ndarray, labels: np.ndarray, patch: int) -> "Example":
        """``image`` is already resized; ``labels`` have any size."""
        size = [side // patch * SAMPLES for side in image.shape[1::-1]]
        return cls(image, cv2.resize(labels, size, interpolation=cv2.INTER_NEAREST_EXACT))

    def shares(self, count: int, device: torch.device) -> Tensor:
        """Return ``cell_shares`` for the background and the classes, ``count`` in all."""
        rows, columns = (side // SAMPLES * CELLS for side in self.labels.shape)
        return cell_shares(torch.from_numpy(self.labels).to(device), count, rows, columns)

    def mask(self, label: int) -> np.ndarray:
        """Return the labels as matching takes them: 1 on that class, and 2 on the others."""
        cases = [self.labels == label, self.labels == IGNORE, self.labels > 0]
        return np.select(cases, [1, IGNORE, 2]).astype(np.uint8)

    def augmented(self, patches: int, rng: np.random.Generator) -> "Example":
        """Return a square crop near one of the classes: zoomed, turned, flipped and relit.

        Hues are left alone, since they may be what tells the classes apart.
        """
        sides = np.array(self.labels.shape[::-1]) / SAMPLES
        zoom = math.exp(rng.uniform(*np.log(_ZOOMS)))
        reach = np.minimum(patches / zoom, sides) / 2
        centre = self._point(rng) + rng.uniform(-0.7, 0.7, 2) * reach
        centre = centre.clip(reach, sides - reach)
        turn = cv2.getRotationMatrix2D((0, 0), rng.uniform(-_DEGREES, _DEGREES), 1 / zoom)[:, :2]
        linear = turn * _STRETCH ** rng.uniform(-1, 1, 2) * (rng.choice([-1, 1]), 1)

        def warped(pixels: np.ndarray, how: int, fill: tuple[int, ...]) -> np.ndarray:
            unit = round(pixels.shape[1] / sides[0])
            side = patches * unit
            shift = centre * unit - 0.5 - linear.sum(1) * (side - 1) / 2
            flags = how | cv2.WARP_INVERSE_MAP
            matrix = np.column_stack([linear, shift])
            return cv2.warpAffine(pixels, matrix, (side, side), flags=flags, borderValue=fill)

        image = warped(self.image, cv2.INTER_LINEAR, MEAN_BGR)
        if rng.random() < 0.25:
            image = cv2.GaussianBlur(image, (0, 0), rng.uniform(0.3, 1))
        gain, lift = rng.uniform(-1, 1, 2) * (_CONTRAST, _BRIGHTNESS)
        image = (image + gain * (image - image.mean()) + lift).clip(0, 255).astype(np.uint8)
        return Example(image, warped(self.labels, cv2.INTER_NEAREST, (IGNORE,)))

    def _point(self, rng: np.random.Generator) -> np.ndarray:
        """Draw a label, and then one of its places as (x, y) in patches."""
        shown = np.flatnonzero(np.bincount(self.labels.ravel())[:IGNORE])
        return rng.choice(np.argwhere(self.labels == rng.choice(shown)))[::-1] / SAMPLES
