"""Supports as users have them: masks, boxes or a labelled folder, and negative examples."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from mmext.data.files import warn_skipped
from mmext.data.images import Source, is_path
from mmext.data.labelled import Labelled, read_labelled
from mmext.data.masked_images import OutlinedImage
from mmext.data.masks import IGNORE, read_binary_mask
from mmext.data.reader import Reader
from mmext.inference import Inputs, list_inputs
from mmext.io.checkpoints import StrPath
from mmext_svf.core.supports import Support


class Box(NamedTuple):
    """Surrounds an object, in pixels of the upright image."""

    left: float
    top: float
    right: float
    bottom: float


Examples = Sequence[tuple[Source, Source | Box]]
"""Images of one class, each with a box or a mask: a binary one, or a label map with the class."""

GivenSupports = Mapping[str, Examples] | Labelled | StrPath
"""Each class's examples by its name, or a labelled folder."""


@dataclass(frozen=True)
class SupportSet:
    """The examples of some classes.

    Attributes:
        negatives: Images that show none of the classes.
    """

    given: Mapping[str, Examples] | Labelled
    negatives: Sequence[Source] = ()

    @classmethod
    def of(cls, supports: GivenSupports | None, negatives: Inputs = ()) -> "SupportSet":
        """``supports`` are None for a fitted model."""
        if supports is None:
            supports = {}
        elif not isinstance(supports, Mapping | Labelled):
            supports = read_supports(Path(supports).expanduser())
        elif isinstance(supports, Mapping) and not (
            0 < len(supports) < IGNORE and all(supports.values())
        ):
            raise ValueError(f"Give 1 to {IGNORE - 1} classes, each with an image and its mask.")
        return cls(supports, list_inputs(negatives))

    @property
    def names(self) -> list[str]:
        return list(self.given.names if isinstance(self.given, Labelled) else self.given)

    @property
    def images(self) -> list[Source]:
        return [*(image for image, _ in self._pairs()), *self.negatives]

    @property
    def files(self) -> list[Path]:
        sources = [*(source for pair in self._pairs() for source in pair), *self.negatives]
        if isinstance(self.given, Labelled) and self.given.root:
            sources.append(self.given.root)  # results in it would later be read as labels
        return [Path(source) for source in sources if is_path(source)]

    def supports(self, reader: Reader) -> list[Support]:
        """Return them all, to be read on demand."""
        blank = [
            Support(partial(reader.read, image), partial(_blank, reader, image), "A negative")
            for image in self.negatives
        ]
        return [*self._labelled(reader), *blank]

    def _pairs(self) -> list[tuple[Source, Source | Box]]:
        if isinstance(self.given, Labelled):
            return [(image.path, image.mask) for image in self.given.images]
        return [pair for examples in self.given.values() for pair in examples]

    def _labelled(self, reader: Reader) -> Iterator[Support]:
        if isinstance(folder := self.given, Labelled):
            for item in folder.images:
                image, labels = partial(reader.read, item.path), partial(folder.labels, item)
                boxed = isinstance(item, OutlinedImage) and item.boxed
                yield Support(image, labels, item.mask, item.label, boxed)
            return
        for label, (name, examples) in enumerate(folder.items(), 1):
            for source, mask in examples:
                support = Support(
                    partial(reader.read, source),
                    partial(_labels, reader, source, mask, str(name), label),
                    str(mask) if is_path(mask) else f"A mask of '{name}'",
                )
                yield replace(support, only=label, boxed=isinstance(mask, Box))


def read_supports(folder: Path, classes: Sequence[str] | None = None, **options: Any) -> Labelled:
    """Read a labelled folder; see ``read_labelled``.

    YOLO takes an image without a file for empty. Among supports it is more likely not labelled yet,
    and as a negative it would hide the class everywhere.
    """
    if not folder.is_dir():
        raise FileNotFoundError(f"There is no folder of supports {folder}.")
    found = read_labelled(folder, classes=classes, **options)
    bare = [image.path for image in found.images if image.mask == image.path]
    warn_skipped(folder, bare, "images without an annotation file")
    return replace(found, images=[image for image in found.images if image.mask != image.path])


def _blank(reader: Reader, image: Source) -> np.ndarray:
    return np.zeros(reader.read(image).shape[:2], np.uint8)


def _labels(reader: Reader, image: Source, mask: Source | Box, name: str, label: int) -> np.ndarray:
    if isinstance(mask, Box):
        return label * _filled(mask, _blank(reader, image), image)
    # Only these can be stored turned, with a mask that is too.
    fitted_to = image if is_path(image) or isinstance(image, Image.Image) else reader.read(image)
    values = read_binary_mask(mask, fitted_to, name)
    return np.where(values == 1, np.uint8(label), values)


def _filled(box: Box, canvas: np.ndarray, image: Source) -> np.ndarray:
    left, top, right, bottom = (max(round(side), 0) for side in box)
    part = canvas[top:bottom, left:right]
    # A box may overhang a little. One that is mostly outside is for another size, or misread.
    if min(part.shape) < 2 or 2 * part.size < (box.right - box.left) * (box.bottom - box.top):
        raise ValueError(
            f"The box {','.join(f'{side:g}' for side in box)} does not fit "
            f"{image if is_path(image) else 'its image'}, which is "
            f"{canvas.shape[1]}x{canvas.shape[0]}. Give left, top, right and bottom in pixels."
        )
    part[:] = 1
    return canvas
