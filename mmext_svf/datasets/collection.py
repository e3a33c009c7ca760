"""Images with masks, their split into base and novel classes, and which shows which."""

import os
from collections.abc import Sequence
from functools import cached_property

import numpy as np
from scipy import sparse

from mmext.data.legends import Legend
from mmext.data.masked_images import MaskedImage, count_pixels
from mmext.messages import ManyProblems


class Collection:
    """One split of a data set. Classes are numbered from 1, in the order of ``classes``.

    Attributes:
        novel: The classes that are tested on.
        base: The classes that are trained on. Default: all others.
        folds: How many splits into base and novel classes there are.
        min_pixels: How much of a class an image must show to serve as its support.
    """

    min_pixels = 1
    folds = 4

    def __init__(
        self, legend: Legend, novel: Sequence[int], base: Sequence[int] | None = None
    ) -> None:
        self.legend = legend
        self.classes = list(legend.names)
        self.novel = sorted(novel)
        others = set(range(1, len(self.classes) + 1)) - set(novel)
        self.base = sorted(others if base is None else base)

    def list_items(self) -> Sequence[MaskedImage]:
        raise NotImplementedError

    @cached_property
    def items(self) -> Sequence[MaskedImage]:
        items = self.list_items()
        paths = (path for item in items for path in (item.path, item.mask))
        if missing := [path for path in paths if not os.path.isfile(path)]:
            raise ManyProblems([f"There is no file {path}." for path in missing])
        if not items:
            raise ValueError(f"This split of {type(self).__name__} lists no image.")
        return items

    def names(self, labels: Sequence[int]) -> list[str]:
        return [self.classes[label - 1] for label in labels]

    def read_mask(self, index: int) -> np.ndarray:
        """Return class numbers, with 0 for background and ``UNLABELLED``."""
        return self.items[index].read(self.legend)

    @cached_property
    def pixels(self) -> sparse.csr_array:
        """(images, 1 + classes) pixel counts. Every mask is read and checked for them."""
        return count_pixels(self.items, self.legend)


def check_fold(fold: int, folds: int) -> None:
    if fold not in range(folds):
        raise ValueError(f"fold must be a whole number from 0 to {folds - 1}; got {fold!r}.")
