"""The colours that a mask was painted in, told apart from smoothed edges and JPEG's noise."""

from collections.abc import Sequence
from functools import reduce
from typing import Any

import cv2
import numpy as np
from PIL import Image

from mmext.data.legends import Colour

_EXACT_UP_TO = 4  # colours. A mask with more has blends among them.
_CRISP_UP_TO = 16  # colours, which no lossy format leaves
_NOISE = 40  # in any channel
_ROUNDING = 2
_SMALLEST_SHARE = 0.02  # of what is painted


def has_colour(pixels: np.ndarray) -> bool:
    """Say whether (..., 3) values are anything but grey."""
    return bool(
        (pixels[..., 0] != pixels[..., 1]).any() or (pixels[..., 0] != pixels[..., 2]).any()
    )


def without_alpha(image: Image.Image, keep_colours: bool) -> np.ndarray:
    """Return RGB in which clear pixels are black. Nearly opaque ones count as opaque.

    Args:
        keep_colours: If false, a cut-out photo or paint of one colour gives its shape as 0 and 1.
    """
    pixels = np.array(image.convert("RGB"))
    if not image.has_transparency_data:
        return pixels
    alpha = np.asarray(image.convert("RGBA").getchannel("A"))
    visible = alpha >= (int(alpha.max()) + 1) // 2
    if visible.all():
        return pixels
    if not keep_colours and not _has_several_paints(pixels, visible):
        return visible.astype(np.uint8)
    pixels[~visible] = 0
    return pixels


def flat_colours(pixels: np.ndarray) -> list[Colour]:
    """Return the colours of (height, width, channels) that are meant, the darkest first."""
    counts = count_colours(pixels)
    if len(counts) <= _EXACT_UP_TO:
        return sorted(counts, key=_brightness)
    spread = _spread(pixels)
    solid, areas, tolerance = count_colours(pixels[spread == 0][None]), counts, _ROUNDING
    if len(counts) > _CRISP_UP_TO:
        solid, tolerance = _without_noise(solid), _NOISE
        areas = _without_noise(count_colours(pixels[spread <= _NOISE][None]))
    found = list(solid)
    # Noise and thin lines leave no window of one colour, so the extremes stand in for them.
    for candidates in filter(None, (areas, counts)):
        for extreme in (min(candidates, key=sum), max(candidates, key=sum)):
            if len(found) < 2 and all(_gap(extreme, colour) > _NOISE for colour in found):
                found.append(extreme)
    if len(found) == 2:
        found += [colour for colour in areas if _off_blend(colour, *found) > tolerance]
    return sorted(found, key=_brightness)


def nearer_to(pixels: np.ndarray, colour: Colour, others: Sequence[Colour]) -> np.ndarray:
    """Mark with 1 the pixels that are nearer to ``colour`` than to any of ``others``.

    The one of ``others`` that is ``colour`` but for noise stands in for it.
    """
    nearest = min(others, key=lambda other: _gap(other, colour))
    own = np.array(nearest if _gap(nearest, colour) <= _NOISE else colour, np.float32)
    found = np.ones(pixels.shape[:2], bool)
    for other in np.array(others, np.float32):
        if (direction := own - other).any():
            along = sum(pixels[..., i] * step for i, step in enumerate(direction[:, None]))
            found &= along > direction @ (own + other) / 2
    return found.view(np.uint8)


def count_colours(pixels: np.ndarray) -> dict[Colour, int]:
    """Count the pixels of each colour in (height, width, channels)."""
    if not pixels.size:
        return {}
    if pixels.shape[2] == 1:
        return {(v,): n for v, n in enumerate(Image.fromarray(pixels[..., 0]).histogram()) if n}
    image = Image.fromarray(pixels)
    # Pillow makes room for as many colours as it is told to expect.
    counted: Any = image.getcolors() or image.getcolors(min(image.width * image.height, 2**24))
    return {colour: count for count, colour in counted}


def _without_noise(counts: dict[Colour, int]) -> dict[Colour, int]:
    """Count each colour to a more frequent one that is like it, and drop those that stay rare."""
    merged: dict[Colour, int] = {}
    for colour in sorted(counts, key=lambda colour: -counts[colour]):
        like = next((other for other in merged if _gap(other, colour) <= _NOISE), colour)
        merged[like] = merged.get(like, 0) + counts[colour]
    painted = sum(merged.values()) - max(merged.values(), default=0)
    return {colour: n for colour, n in merged.items() if n >= _SMALLEST_SHARE * painted}


def _has_several_paints(pixels: np.ndarray, visible: np.ndarray) -> bool:
    """Tell several flat colours from one, and from a photo, of which little is flat."""
    if len(counts := count_colours(pixels[visible][None])) <= _EXACT_UP_TO:
        return len(counts) > 1
    solid = visible & (_spread(pixels) == 0)
    return (
        2 * solid.sum() > visible.sum()
        and len(_without_noise(count_colours(pixels[solid][None]))) > 1
    )


def _spread(pixels: np.ndarray) -> np.ndarray:
    """Return by how much any channel varies within 3 x 3 pixels."""
    ranges = cv2.morphologyEx(pixels, cv2.MORPH_GRADIENT, np.ones((3, 3), np.uint8))
    return reduce(np.maximum, cv2.split(ranges))


def _brightness(colour: Colour) -> tuple[int, Colour]:
    return sum(colour), colour


def _gap(first: Colour, second: Colour) -> int:
    return max(abs(a - b) for a, b in zip(first, second, strict=True))


def _off_blend(colour: Colour, first: Colour, second: Colour) -> float:
    """Return how far a colour is from being a blend of two others."""
    offset, line = np.subtract(colour, first), np.subtract(second, first)
    return np.abs(offset - line * (offset @ line) / (line @ line)).max()
