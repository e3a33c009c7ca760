"""Episodes with and without their class, drawn from a labelled folder."""

from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np

from mmext.data.images import read_image
from mmext.data.labelled import read_labelled
from mmext.data.masked_images import count_pixels
from mmext.data.masks import IGNORE

SHOTS, NEGATIVES, PER_CLASS, MIN_PIXELS = 5, 3, 12, 2048


@dataclass(frozen=True)
class Episode:
    """Indices of images. ``absent`` and the ``negatives`` have no pixel of the class."""

    label: int
    query: int
    supports: list[int]
    absent: int | None
    negatives: list[int]


class Episodes:
    """The episodes of each class that covers ``MIN_PIXELS`` in more than ``SHOTS`` images.

    Args:
        half: ``tune`` or ``report`` for every other class, or ``all``.
        images: Use only so many images, evenly spaced.
    """

    def __init__(self, root: Path, half: str, images: int | None = None) -> None:
        self.folder = read_labelled(root)
        self.items = self.folder.images
        if images:
            self.items = self.items[:: max(len(self.items) // images, 1)][:images]
        self.pixels = count_pixels(self.items, self.folder.legend).toarray()
        self.image, self.labels = cache(self._image), cache(self._labels)
        large = self.pixels >= MIN_PIXELS
        usable = [c for c in range(1, large.shape[1]) if large[:, c].sum() > SHOTS]
        self.classes = usable[dict(tune=np.s_[::2], report=np.s_[1::2], all=np.s_[:])[half]]
        shown = {c: self._with_class(c, np.flatnonzero(large[:, c])) for c in self.classes}
        # Images without the class come from those in use, so that fewer need encoding.
        self.used = sorted({i for draws in shown.values() for draw in draws for i in draw})
        self.episodes = [
            self._episode(label, number, draw)
            for label, draws in shown.items()
            for number, draw in enumerate(draws)
        ]

    def mask(self, index: int, label: int) -> np.ndarray:
        labels = self.labels(index)
        return np.where(labels == IGNORE, IGNORE, labels == label).astype(np.uint8)

    def _image(self, index: int) -> np.ndarray:
        return read_image(self.items[index].path)

    def _labels(self, index: int) -> np.ndarray:
        return self.folder.labels(self.items[index])

    def _with_class(self, label: int, pool: np.ndarray) -> list[list[int]]:
        rng = np.random.default_rng(label)
        return [
            [int(query), *rng.choice(pool[pool != query], SHOTS, replace=False).tolist()]
            for query in np.resize(rng.permutation(pool), PER_CLASS)
        ]

    def _episode(self, label: int, number: int, draw: list[int]) -> Episode:
        without = [i for i in self.used if not self.pixels[i, label]]
        others = np.random.default_rng([label, number]).permutation(without).tolist()
        return Episode(label, draw[0], draw[1:], next(iter(others), None), others[1:][:NEGATIVES])
