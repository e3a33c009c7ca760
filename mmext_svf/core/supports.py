"""Labelled images that are read on demand, and the sizes of their objects."""

from collections.abc import Callable
from dataclasses import dataclass

import cv2
import numpy as np
from PIL import Image

from mmext.data.masks import IGNORE


@dataclass(frozen=True)
class Support:
    """An image with labels.

    Attributes:
        image: Returns it as 8-bit BGR.
        labels: Returns (H, W) 8-bit values: 0 for background, the classes from 1 and ``IGNORE``.
        name: What an error calls the labels.
        only: The one class that was looked for, if any. Its background may hold the others.
        boxed: The labels are filled boxes.
    """

    image: Callable[[], np.ndarray]
    labels: Callable[[], np.ndarray]
    name: str
    only: int = 0
    boxed: bool = False

    @classmethod
    def of(cls, image: np.ndarray, mask: np.ndarray) -> "Support":
        """Return the support of one class, which is 1 in ``mask``."""
        if mask.shape != image.shape[:2]:
            raise ValueError(f"An image is {image.shape[:2]}, but its mask {mask.shape}.")
        labels = np.where(mask == IGNORE, IGNORE, mask == 1).astype(np.uint8)
        return cls(lambda: image, lambda: labels, "A mask")

    def mask(self, labels: np.ndarray, label: int) -> np.ndarray:
        """Return what some of its ``labels`` say of one class, as ``Example.of`` takes it."""
        table = np.full(256, 2, np.uint8)
        table[[0, label, IGNORE]] = 0 if self.only in (0, label) else IGNORE, 1, IGNORE
        return cv2.LUT(labels, table)


def classes_in(labels: np.ndarray) -> list[int]:
    return (np.flatnonzero(Image.fromarray(labels).histogram()[1:IGNORE]) + 1).tolist()


def thickness(mask: np.ndarray) -> float:
    """Return the width in pixels of a strip whose pixels lie as deep in it as the mask's do."""
    framed = np.pad(mask.view(np.uint8), 1)
    return float(4 * cv2.distanceTransform(framed, cv2.DIST_L2, 3).sum() / np.count_nonzero(mask))


def largest_share(mask: np.ndarray) -> float:
    """Return the share of a boolean mask's pixels that its largest region covers."""
    areas = cv2.connectedComponentsWithStats(mask.view(np.uint8))[2][1:, cv2.CC_STAT_AREA]
    return float(areas.max(initial=0)) / mask.size
