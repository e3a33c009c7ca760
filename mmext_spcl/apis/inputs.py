"""What the re-ID inferencer takes: crops as files, boxes in frames, or images in memory."""

from collections.abc import Callable, Sequence
from os import PathLike
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from mmext.data.crops import Crop, Cutter, read_crops, read_files
from mmext.data.images import Source
from mmext.data.reader import Reader
from mmext.inference import Inputs, list_inputs

T = TypeVar("T")
Item = Crop | Source

Key = Path | Crop | int
"""Stands for an item in results: its file, its ``Crop`` if it is a box, or else its position."""


def list_crops(inputs: Inputs, layout: str | None = None) -> list[Item]:
    """Return a ``Crop`` for each file or box, and the images in memory as they are.

    A single path is read as ``OwnReID`` reads its ``data_root``, with all splits together.

    Args:
        layout: What each level of its folders stands for, such as ``camera/track``.
    """
    if isinstance(inputs, str | PathLike):
        return read_crops(Path(inputs).expanduser(), layout)
    items = [inputs] if isinstance(inputs, Crop) else list_inputs(inputs)
    files = iter(read_files([item for item in items if isinstance(item, Path)]))
    return [next(files) if isinstance(item, Path) else item for item in items]


def key_of(item: Item, position: int) -> Key:
    if not isinstance(item, Crop):
        return position
    return item if item.box else Path(item.path)


def source_of(item: Item) -> Source:
    return item.path if isinstance(item, Crop) else item


def evenly(items: Sequence[T], most: int) -> list[T]:
    """Return up to ``most`` evenly spaced items."""
    count = min(len(items), most)
    return [items[(2 * i + 1) * len(items) // (2 * count)] for i in range(count)]


def cutting(reader: Reader, items: Sequence[Item]) -> Callable[[Item], np.ndarray]:
    """Return a function that reads any of ``items``."""
    cut = Cutter((item for item in items if isinstance(item, Crop)), reader.read)

    def read(item: Any) -> np.ndarray:
        return cut(item) if isinstance(item, Crop) else reader.read(item)

    return read
