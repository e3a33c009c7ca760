"""A folder of labelled images as label maps, whatever format it is in."""

from collections.abc import Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from pathlib import Path
from typing import Any

import numpy as np

from mmext.data.legends import Legend, find_legend
from mmext.data.mask_layouts import find_layout
from mmext.data.masked_images import UNLABELLED, MaskedImage
from mmext.data.masks import IGNORE
from mmext.data.split_lists import standing_for


@dataclass(frozen=True)
class Labelled:
    """Images whose labels are read on demand."""

    images: list[MaskedImage]
    legend: Legend
    root: Path | None = None

    @property
    def names(self) -> tuple[str, ...]:
        """The classes, which are labelled from 1."""
        return self.legend.names

    def labels(self, image: MaskedImage) -> np.ndarray:
        """Return (H, W) 8-bit class numbers, with 0 for background and ``IGNORE``."""
        labels = image.read(self.legend)
        return np.where(labels == UNLABELLED, IGNORE, labels).astype(np.uint8)


def read_labelled(
    root: Path,
    split: str | None = None,
    classes: Sequence[str] | None = None,
    foreground: int | str | None = None,
    **options: Any,
) -> Labelled:
    """Find the images under ``root`` with their masks or annotations.

    Args:
        split: Default: all but a test split, which is left for scoring.
        classes: Names for the values from 1. Where the files name the classes, it picks from those.
        foreground: The class's value or colour in masks of one class each.
        options: Those of ``AnnotationReader``.
    """
    given = _legend_of(classes, root) if classes else None
    layout = find_layout(root, split or "train", given, foreground, **options)
    if len(layout.legend.names) >= IGNORE:
        raise ValueError(f"{root} has more than {IGNORE - 1} classes. Name those that you need.")
    parts = layout.parts
    used = [standing_for(split, parts)] if split else [part for part in parts if part != "test"]
    # Lists of splits may name an image twice.
    images = list(dict.fromkeys(image for part in used or parts for image in parts[part]))
    if classes:
        _check_spelling(classes, set().union(*layout.class_folders.values()), root)
        images = [image for image in images if image.label] or images  # of the chosen folders
    if not images:
        raise ValueError(f"{root} holds no labelled image.")
    return Labelled(layout.labelled(images), layout.legend, root)


def _check_spelling(classes: Sequence[str], folders: set[str], root: Path) -> None:
    """A name of no folder stands for the masks of them all, which may be days and not classes."""
    spelt = {folder.casefold(): folder for folder in folders}
    for name in sorted(set(classes) - folders):
        if like := get_close_matches(name.casefold(), spelt, 1, 0.75):
            raise ValueError(f"{root} has no class '{name}'. Did you mean '{spelt[like[0]]}'?")


def _legend_of(classes: Sequence[str], root: Path) -> Legend:
    """Names that a ``classes.txt`` has pick from it, where a data set's would replace it."""
    listed = find_legend(root, root / "masks")
    if (
        listed
        and listed.file
        and listed.file.name == "classes.txt"
        and {*classes} <= {*listed.names}
    ):
        return listed.select(classes)
    return Legend.of(classes)
