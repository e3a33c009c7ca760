"""Cutting a large image into overlapping tiles."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise, product

Region = tuple[slice, slice]
"""Rows and columns."""

LEAST_ZOOM = 1.5
"""Tiles that would enlarge an image by less are not worth their time."""

_OVERLAP = 0.2


@dataclass(frozen=True)
class Tile:
    """A part of an image.

    Attributes:
        core: The pixels that are nearer to its middle than to another tile's. Cores do not overlap.
    """

    region: Region
    core: Region

    @property
    def inner(self) -> Region:
        """``core`` within ``region``."""
        rows, columns = (
            slice(core.start - region.start, core.stop - region.start)
            for core, region in zip(self.core, self.region, strict=True)
        )
        return rows, columns


def side_of(shape: Sequence[int]) -> float:
    """Return the side of a square with an image's area."""
    return math.sqrt(shape[0] * shape[1])


def cut(shape: Sequence[int], side: float | None) -> list[Tile]:
    """Return tiles with the area of a square of ``side``, or the whole image if it is not large."""
    height, width = shape[:2]
    if not side or side_of(shape) < LEAST_ZOOM * side:
        lengths = height, width
    else:  # tiles span an image that is narrower than they are, and are longer instead
        short = min(height, width, round(side))
        long = round(side**2 / short)
        lengths = (short, long) if height < width else (long, short)
    spans = product(_spans(height, lengths[0]), _spans(width, lengths[1]))
    return [Tile((rows[0], columns[0]), (rows[1], columns[1])) for rows, columns in spans]


def _spans(total: int, length: int) -> list[tuple[slice, slice]]:
    """Return evenly spaced spans, each with its core."""
    steps = round((total - length) / (length * (1 - _OVERLAP)))
    length = math.ceil(total / (1 + steps * (1 - _OVERLAP)))
    starts = [round(i * (total - length) / max(steps, 1)) for i in range(steps + 1)]
    borders = [0, *((a + b + length) // 2 for a, b in pairwise(starts)), total]
    return [
        (slice(start, start + length), slice(*core))
        for start, core in zip(starts, pairwise(borders), strict=True)
    ]
