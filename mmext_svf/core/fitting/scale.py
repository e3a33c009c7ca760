"""The scale at which a fitted model sees images: whole, or in tiles."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from statistics import median

import numpy as np

from mmext_svf.core.supports import classes_in, largest_share, thickness
from mmext_svf.core.tiles import LEAST_ZOOM, Region, cut, side_of

_PATCHES_ACROSS = 2  # an object should be this thick
_CLEARLY_SEEN = 0.01  # of an image


@dataclass(frozen=True)
class Scale:
    """How the labelled images were seen.

    Attributes:
        side: In pixels, of a square with the area of a tile, or of the largest whole image.
        share: Of a whole image, that its largest object covers. None if they were tiled.
    """

    side: float
    share: float | None = None

    @classmethod
    def of(cls, labels: Iterable[np.ndarray], size: int, patch: int, tile: int | None) -> "Scale":
        """Choose tiles if the typical class would be too thin in a whole image.

        Args:
            size: The side of the model's input.
            tile: A side to take instead; 0 is for whole images.
        """
        if tile:
            return cls(float(tile))
        sides, shares, widths = [], [], defaultdict(list)
        for values in labels:
            sides.append(side_of(values.shape))
            if masks := {label: values == label for label in classes_in(values)}:
                shares.append(max(map(largest_share, masks.values())))
            for label, mask in masks.items():
                widths[label].append(thickness(mask))
        if not shares:
            raise ValueError("Every mask is empty, so there is nothing to learn.")
        # A smaller tile would be enlarged, which costs time and shows no more detail.
        side = max(median(map(median, widths.values())) / _PATCHES_ACROSS * size / patch, size)
        if tile is None and median(sides) >= LEAST_ZOOM * max(side, 1.25 * size):
            return cls(float(side))
        return cls(float(max(*sides, size)), float(median(shares)))

    def regions(self, labels: np.ndarray, most: int) -> list[Region]:
        """Return the parts of a labelled image to learn from, the most telling first.

        Of more tiles than ``most``, each class keeps its best, and the rest are evenly spread.
        """
        regions = [t.region for t in cut(labels.shape, self.side if self.share is None else None)]
        classes = classes_in(labels)
        areas = np.array([[np.count_nonzero(labels[r] == c) for c in classes] for r in regions])
        ranked = np.argsort(-areas, 0, kind="stable")
        best = ranked[np.take_along_axis(areas, ranked, 0) > 0][: max(most // 2, len(classes))]
        rest = np.setdiff1d(range(len(regions)), best)
        room = min(max(most - len(set(best)), 1), len(rest))
        spread = rest[((np.arange(room) + 0.5) * len(rest) / max(room, 1)).astype(int)]
        return [regions[i] for i in dict.fromkeys([*best, *spread])]

    def tile_for(self, shape: tuple[int, ...], found: np.ndarray) -> float | None:
        """Return the tiles' side for a query, or None if it only has more pixels than the examples.

        At their scale in pixels, an object's share would shrink with the square of the zoom.

        Args:
            found: (h, w), where the whole query seems to show any class.
        """
        if self.share is None:
            return self.side
        needed = max(self.share * self.side / side_of(shape), min(_CLEARLY_SEEN, self.share / 2))
        return None if largest_share(found) >= needed else self.side
