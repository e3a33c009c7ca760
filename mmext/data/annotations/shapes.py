"""Boxes, and outlines in COCO's form: polygons of x and y in turn, or a run-length mask."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from pycocotools import mask as rle

Box = tuple[float, float, float, float]
Outline = list[list[float]] | dict[str, Any]


def numbers(values: Iterable[Any]) -> list[float]:
    """Return coordinates as floats. They may be text, but must be finite."""
    found = [float(value) for value in values]
    if not math.isfinite(sum(found)):
        raise ValueError("a coordinate is not a finite number")
    return found


def bounds(points: Sequence[float]) -> Box:
    xs, ys = points[::2], points[1::2]
    return min(xs), min(ys), max(xs), max(ys)


def box_of(outline: Outline) -> Box:
    if isinstance(outline, list):
        return bounds([value for polygon in outline for value in polygon])
    x, y, width, height = rle.toBbox(outline).tolist()
    return x, y, x + width, y + height


def corners(box: Box, degrees: float = 0) -> list[float]:
    """Return a box as a polygon, turned clockwise about its centre."""
    left, top, right, bottom = box
    points = np.array([left + top * 1j, right + top * 1j, right + bottom * 1j, left + bottom * 1j])
    if degrees:
        points = points.mean() + (points - points.mean()) * np.exp(1j * math.radians(degrees))
    return points.view(float).tolist()


def encode(mask: np.ndarray) -> dict[str, Any]:
    return as_text(rle.encode(np.asfortranarray(mask, np.uint8)))


def as_text(runs: dict[str, Any]) -> dict[str, Any]:
    """mmdet passes over a mask whose runs are bytes, as pycocotools returns them."""
    return dict(size=list(runs["size"]), counts=runs["counts"].decode())


def as_runs(outline: Outline, height: int, width: int) -> dict[str, Any]:
    if isinstance(outline, dict):
        return outline
    return as_text(rle.merge(rle.frPyObjects(outline, height, width)))


def area_of(outline: Outline, height: int, width: int) -> float:
    return float(rle.area(as_runs(outline, height, width)))


def decode(outline: Outline, height: int, width: int) -> np.ndarray:
    """Return an outline as a boolean mask."""
    return rle.decode(as_runs(outline, height, width)).view(bool)
