"""From what the user draws to the pixels that it means."""

import math
from dataclasses import dataclass
from typing import Protocol

import cv2
import numpy as np
import torch
from torch import Tensor

from mmext_svf.core.features import resized
from mmext_svf.core.matcher import Matcher
from mmext_svf.core.outlines import LEAST_FILL, in_boxes, like_point
from mmext_svf.core.sam import Sam
from mmext_svf.core.tiles import Region

TOOLS = ("box", "click", "brush", "outline")

_LEAST_BOX = 3  # pixels
_SMALL_BOX = 4  # an object this many times smaller than the image is sought in a crop


@dataclass(frozen=True)
class Mark:
    """One gesture.

    Attributes:
        points: Along it, as x and y in shares of the image's width and height.
        width: Of the brush, as a share of the image's width.
    """

    tool: str
    points: list[list[float]]
    width: float = 0.0
    erases: bool = False

    def __post_init__(self) -> None:
        is_finite = math.isfinite(self.width + sum(x + y for x, y in self.points))
        if self.tool not in TOOLS or not self.points or not is_finite:
            raise ValueError(f"A mark has one of the tools {', '.join(TOOLS)}, and points.")


class Finder(Protocol):
    """Finds an object in an 8-bit BGR image, as a boolean mask."""

    def in_box(self, image: np.ndarray, box: Region) -> np.ndarray: ...

    def at_point(self, image: np.ndarray, x: int, y: int) -> np.ndarray: ...


def marked(
    values: np.ndarray, image: np.ndarray, mark: Mark, value: int, finder: Finder
) -> np.ndarray:
    """Return a label map with a mark of the class ``value``. Erasing clears any class.

    A click on another class's region gives all of that region to ``value``.
    """
    size = np.array(values.shape[::-1])
    points = np.floor(np.clip(mark.points, -1, 2) * size).astype(np.int32)
    x, y = np.clip(points[0], 0, size - 1).tolist()
    area = np.zeros_like(values)
    if mark.tool == "brush":
        thickness = int(np.clip(round(mark.width * size[0]), 1, min(size[0], 2**14)))
        cv2.polylines(area, [np.vstack([points[:1], points])], False, [1], thickness)
    elif mark.tool == "outline":
        cv2.fillPoly(area, [points], [1])
    elif mark.tool == "box":
        corners = np.sort(np.clip(points[[0, -1]], 0, size), 0)
        if (corners[1] - corners[0]).min() < _LEAST_BOX:
            raise ValueError("Drag a box from one corner of the object to the opposite one.")
        (left, top), (right, bottom) = corners.tolist()
        box = np.s_[top:bottom, left:right]
        area[box] = 1 if mark.erases else _object_in(image, box, finder)
    elif mark.erases or values[y, x] not in (0, value):
        area[:] = _region_at(values == values[y, x], x, y)
    else:
        area[:] = finder.at_point(image, x, y)
        if not area.any():
            raise ValueError("No object was found there. Try a box or the brush.")
    return np.where(area, np.uint8(0 if mark.erases else value), values)


class SamFinder:
    """Asks SAM. It keeps the last image's embedding, so only an image's first mark waits."""

    def __init__(self, sam: Sam) -> None:
        self._sam = sam
        self._last: tuple[np.ndarray | None, list[Tensor]] = None, []

    def in_box(self, image: np.ndarray, box: Region) -> np.ndarray:
        rows, columns = box
        return self._best(image, [columns.start, rows.start, columns.stop, rows.stop])

    def at_point(self, image: np.ndarray, x: int, y: int) -> np.ndarray:
        return self._best(image, [x + 0.5, y + 0.5])

    def _best(self, image: np.ndarray, places: list[float]) -> np.ndarray:
        if self._last[0] is not image:
            self._last = image, self._sam.embed(image)
        prompt = torch.from_numpy(np.reshape(places, (-1, 2)) / image.shape[1::-1]).view(1, -1)
        logits, quality = self._sam.masks(self._last[1], prompt)
        return resized(logits[0, quality.argmax()].numpy(), *image.shape[:2]) > 0


@dataclass(frozen=True)
class FeatureFinder:
    """Asks the backbone's features, which are mostly in the cache."""

    matcher: Matcher

    def in_box(self, image: np.ndarray, box: Region) -> np.ndarray:
        filled = np.zeros(image.shape[:2], bool)
        filled[box] = True
        return in_boxes(image, self.matcher.encoder(image), self.matcher.reference, filled)

    def at_point(self, image: np.ndarray, x: int, y: int) -> np.ndarray:
        alike = like_point(image, self.matcher.encoder(image), self.matcher.reference, x, y)
        return _region_at(alike, x, y)


def _object_in(image: np.ndarray, box: Region, finder: Finder) -> np.ndarray:
    """Return the object as a mask of the box's size: all of it, if next to nothing is found."""
    rows, columns = box
    height, width = rows.stop - rows.start, columns.stop - columns.start
    if _SMALL_BOX * (margin := max(height, width)) < max(image.shape):
        top, left = min(rows.start, margin), min(columns.start, margin)
        image = image[rows.start - top : rows.stop + margin]
        image = image[:, columns.start - left : columns.stop + margin]
        box = np.s_[top : top + height, left : left + width]
    found = finder.in_box(image, box)[box]
    return found if found.mean() >= LEAST_FILL else np.ones_like(found)


def _region_at(mask: np.ndarray, x: int, y: int) -> np.ndarray:
    regions = cv2.connectedComponents(mask.view(np.uint8))[1]
    return mask & (regions == regions[y, x])
