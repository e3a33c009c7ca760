"""Reading a set of images alike, and going on past the bad files among them."""

import os
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

import numpy as np

from mmext.data.bulk import in_threads
from mmext.data.images import Rendering, Source, is_path, is_wide, read_image, wide_counts
from mmext.data.value_ranges import ValueRange, continued_range, used_range
from mmext.progress import with_progress

Item = TypeVar("Item")

_MAY_BE_WIDE = (".heic", ".heif", ".hif", ".pgm", ".png", ".ppm", ".tif", ".tiff")
_MOST_DECODED = 2000


class Reader:
    """Reads images with one rendering.

    Args:
        skips: Whether ``attempt`` notes a bad file instead of raising.

    Attributes:
        problems: What is wrong with each file that was skipped.
    """

    def __init__(self, rendering: Rendering, skips: bool = False) -> None:
        self.rendering = rendering
        self.skips = skips
        self.problems: dict[str, str] = {}

    def read(self, source: Source) -> np.ndarray:
        return read_image(source, self.rendering)

    def attempt(
        self, item: Any, read: Callable[[Any], np.ndarray] | None = None
    ) -> np.ndarray | None:
        """Return None for a skipped file.

        Args:
            read: For items that stand for a part of a file, such as crops. Default: ``read``.
        """
        try:
            return (read or self.read)(item)
        except ValueError as error:
            if not (self.skips and (read or is_path(item))):
                raise
            self.problems[str(item)] = str(error)
            return None

    def kept(self, items: Iterable[Item]) -> list[Item]:
        """Return the items that were not skipped, to which the results belong.

        Raises:
            ValueError: Naming every bad file, if none is left.
        """
        left = [item for item in items if not self.problems or str(item) not in self.problems]
        if not left:
            raise ValueError(" ".join(["No image could be read.", *self.unreadable()]))
        return left

    def unreadable(self) -> list[str]:
        """Return a message for each bad file."""
        return list(dict.fromkeys(self.problems.values()))


def measured(
    rendering: Rendering, sources: Sequence[Source], trained: ValueRange | None = None
) -> Rendering:
    """Return ``rendering`` with the one range for the 16-bit images among ``sources``.

    Args:
        trained: The range that the model was trained with. See ``continued_range``.
    """
    if rendering.value_range:
        return rendering
    counts = _count(sources)
    if counts is None:
        return replace(rendering, value_range=trained)
    found = continued_range(trained, counts) if trained else used_range(counts)
    return replace(rendering, value_range=found)


def _count(sources: Sequence[Source]) -> np.ndarray | None:
    """Add up the histograms of evenly spaced 16-bit images. Of the others only headers are read."""
    paths = {os.fspath(source) for source in sources if is_path(source)}
    candidates = sorted(path for path in paths if path.lower().endswith(_MAY_BE_WIDE))
    candidates += [source for source in sources if not is_path(source)]
    headers = with_progress(candidates, "Reading bit depths")
    wide = [source for source in headers if _unless_bad(is_wide, source)]
    sample = wide[:: len(wide) // _MOST_DECODED + 1]
    total = None
    histogram = partial(_unless_bad, wide_counts)
    for counts in in_threads(histogram, sample, "Measuring 16-bit images", most=4):
        if counts is not None:
            total = counts if total is None else total + counts
    return total


def _unless_bad(look: Callable[[Source], Item], source: Source) -> Item | None:
    try:
        return look(source)
    except ValueError:  # it is named when it is read
        return None
