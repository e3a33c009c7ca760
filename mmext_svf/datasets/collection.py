"""Pictures with masks, their split into base and novel classes, and which shows which."""

import hashlib
import os
import pickle
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
from mmengine.dist import is_main_process
from scipy import sparse
from tqdm import tqdm

from mmext.data.masks import IGNORE, read_binary_mask, read_label_map
from mmext.io.writing import written_whole
from mmext.messages import ManyProblems, name_some

UNLABELLED = -1
"""``IGNORE`` among class numbers, which may pass 255."""

_INDEX_VERSION = 1
_CACHED_FROM = 1000  # pictures


@dataclass(frozen=True)
class Item:
    """A picture and its label map, or with ``label`` its binary mask of that class."""

    picture: str
    mask: str
    label: int = 0

    def read(self, classes: int) -> np.ndarray:
        if self.label:
            return read_binary_mask(self.mask, self.picture)
        return read_label_map(self.mask, self.picture, classes)


class Collection:
    """One split of a data set. Classes are numbered from 1, in the order of ``classes``.

    Attributes:
        novel: The classes that are tested on.
        base: The classes that are trained on. Default: all others.
        folds: How many splits into base and novel classes there are.
        min_pixels: How much of a class a picture must show to serve as its support.
    """

    min_pixels = 1
    folds = 4

    def __init__(
        self, classes: Sequence[str], novel: Sequence[int], base: Sequence[int] | None = None
    ) -> None:
        self.classes = list(classes)
        self.novel = sorted(novel)
        others = set(range(1, len(classes) + 1)) - set(novel)
        self.base = sorted(others if base is None else base)

    def list_items(self) -> Sequence[Item]:
        raise NotImplementedError

    @cached_property
    def items(self) -> Sequence[Item]:
        items = self.list_items()
        paths = (path for item in items for path in (item.picture, item.mask))
        if missing := [path for path in paths if not os.path.isfile(path)]:
            raise FileNotFoundError(f"Missing pictures or masks: {name_some(missing, 3)}.")
        if not items:
            raise ValueError(f"This split of {type(self).__name__} lists no picture.")
        return items

    def names(self, labels: Sequence[int]) -> list[str]:
        return [self.classes[label - 1] for label in labels]

    def read_mask(self, index: int) -> np.ndarray:
        """Return class numbers, with 0 for background and ``UNLABELLED``."""
        item = self.items[index]
        values = item.read(len(self.classes)).astype(np.int16)
        return np.where(values == IGNORE, UNLABELLED, values * (item.label or 1))

    @cached_property
    def pixels(self) -> sparse.csr_array:
        """(pictures, 1 + classes) pixel counts. Every mask is read and checked for them.

        Those of a large set are kept in the user's cache, until one of its files changes.
        """
        if len(self.items) < _CACHED_FROM:
            return self._count()
        folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "mmext")
        path = folder / f"pixels-v{_INDEX_VERSION}-{self._fingerprint()}.npz"
        if path.is_file():
            return sparse.csr_array(sparse.load_npz(path))
        pixels = self._count()
        if not is_main_process():
            return pixels
        with suppress(OSError):  # a read-only home only costs time
            folder.mkdir(parents=True, exist_ok=True)
            with written_whole(path) as partial, partial.open("wb") as file:
                sparse.save_npz(file, pixels)
        return pixels

    def _count(self) -> sparse.csr_array:
        problems: list[str] = []

        def count(index: int) -> tuple[np.ndarray, np.ndarray]:
            try:
                counts = np.bincount(self.read_mask(index).ravel() - UNLABELLED)[-UNLABELLED:]
            except ValueError as error:
                problems.append(str(error))
                counts = np.zeros(0, int)
            return counts[counts > 0], np.flatnonzero(counts)

        total = len(self.items)
        with ThreadPoolExecutor(min(os.cpu_count() or 1, 8)) as pool:
            rows = pool.map(count, range(total))
            counts, labels = zip(
                *tqdm(rows, "Reading masks", total, delay=5, leave=False), strict=True
            )
        if problems:
            raise ManyProblems(sorted(problems))
        ends = np.cumsum([0, *map(len, labels)])
        shape = (total, len(self.classes) + 1)
        return sparse.csr_array((np.concatenate(counts), np.concatenate(labels), ends), shape)

    def _fingerprint(self) -> str:
        digest = hashlib.sha256(pickle.dumps(self.classes))
        for item in self.items:
            stats = (os.stat(path) for path in (item.picture, item.mask))
            stamp = item.picture, item.mask, item.label, [(s.st_size, s.st_mtime_ns) for s in stats]
            digest.update(repr(stamp).encode(errors="backslashreplace"))
        return digest.hexdigest()[:32]


def read_lines(path: Path) -> list[str]:
    return [line.strip() for line in path.read_text("utf-8-sig").splitlines() if line.strip()]


def check_fold(fold: int, folds: int) -> None:
    if fold not in range(folds):
        raise ValueError(f"fold must be a whole number from 0 to {folds - 1}; got {fold!r}.")
