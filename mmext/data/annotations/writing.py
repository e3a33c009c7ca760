"""Label maps as COCO and LabelMe JSON, which annotation tools open and our readers read back."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np
from PIL import Image

from mmext.data.annotations import shapes

Row = dict[str, Any]

_TOLERANCE = 0.75  # in pixels; it straightens a staircase
_TOLERANCE_SHARE = 0.001  # of the image's longer side, since a tool shows all of a large image


@dataclass(frozen=True)
class Region:
    """Connected pixels of one class.

    Attributes:
        label: Its class, from 1.
        polygon: (N, 2) x and y on the pixels' corners. A line of no width leads to each hole.
    """

    label: int
    polygon: np.ndarray


def find_regions(labels: np.ndarray) -> list[Region]:
    """Outline a label map's regions, with few enough points to edit them."""
    tolerance = max(_TOLERANCE, _TOLERANCE_SHARE * max(labels.shape))
    counts = Image.fromarray(labels).histogram()
    return [
        Region(label, polygon)
        for label in (np.flatnonzero(counts[1:]) + 1).tolist()
        for polygon in _polygons(labels == label, tolerance)
    ]


def labelme_file(
    regions: Sequence[Region], names: Sequence[str], image: str, shape: Sequence[int]
) -> Row:
    """Return one image's file. ``image`` is its path from the file's folder."""
    rows = [
        dict(
            label=names[region.label - 1],
            points=region.polygon.tolist(),
            group_id=None,
            shape_type="polygon",
            flags={},
        )
        for region in regions
    ]
    sizes = dict(imageHeight=shape[0], imageWidth=shape[1])
    return dict(version="5.0.1", flags={}, shapes=rows, imagePath=image, imageData=None, **sizes)


class CocoFile:
    """Collects images, with an object for each region."""

    def __init__(self, names: Sequence[str]) -> None:
        categories = [dict(id=label, name=name) for label, name in enumerate(names, 1)]
        self.content: Row = dict(
            info={}, licenses=[], categories=categories, images=[], annotations=[]
        )

    def add(
        self, image: str, shape: Sequence[int], regions: Sequence[Region], scores: Sequence[float]
    ) -> None:
        """``image`` is its path from the file's folder, and ``scores`` has one for each class."""
        images, objects = self.content["images"], self.content["annotations"]
        images.append(dict(id=len(images) + 1, file_name=image, height=shape[0], width=shape[1]))
        for region in regions:
            points = region.polygon.ravel().tolist()
            left, top, right, bottom = shapes.bounds(points)
            objects.append(
                dict(
                    id=len(objects) + 1,
                    image_id=len(images),
                    category_id=region.label,
                    segmentation=[points],
                    bbox=[left, top, right - left, bottom - top],
                    area=cv2.contourArea(region.polygon),
                    iscrowd=0,
                    score=scores[region.label - 1],
                )
            )


def _polygons(mask: np.ndarray, tolerance: float) -> Iterator[np.ndarray]:
    left, top, width, height = cv2.boundingRect(mask.view(np.uint8))
    # OpenCV traces pixel centres. So trace the grid of corners, midpoints and centres instead.
    grid = np.zeros((2 * height + 1, 2 * width + 1), np.uint8)
    grid[1::2, 1::2] = mask[top : top + height, left : left + width]
    grown = cv2.dilate(grid, np.ones((3, 3), np.uint8))
    contours, tree = cv2.findContours(grown, cv2.RETR_CCOMP, cv2.CHAIN_APPROX_SIMPLE)
    rings = [_ring(contour, tolerance) + np.array([left, top], np.float32) for contour in contours]
    for polygon, (_, _, hole, parent) in zip(rings, tree[0], strict=True):
        if parent < 0:
            outer = polygon
            while hole >= 0:
                polygon, hole = _with_hole(polygon, outer, rings[hole]), tree[0, hole, 0]
            yield polygon


def _ring(contour: np.ndarray, tolerance: float) -> np.ndarray:
    """Simplify a contour of the fine grid, but never by a large part of its width."""
    width = cv2.contourArea(contour) / cv2.arcLength(contour, True)
    points = cv2.approxPolyDP(contour, min(2 * tolerance, width / 2), True)[:, 0]
    return points.astype(np.float32) / 2


def _with_hole(polygon: np.ndarray, outer: np.ndarray, hole: np.ndarray) -> np.ndarray:
    """Lead from the nearest point of the ``outer`` ring around the hole, and back."""
    gaps = np.square(outer[:, None] - hole).sum(2)
    near, start = np.unravel_index(gaps.argmin(), gaps.shape)
    at = int((polygon == outer[near]).all(1).argmax())
    return np.concatenate([polygon[: at + 1], hole[start:], hole[: start + 1], polygon[at:]])
