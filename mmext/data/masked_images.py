"""Images with the labels of their pixels, and how many pixels of each class they show."""

import io
import pickle
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from scipy import sparse

from mmext.data import bulk
from mmext.data.annotations import shapes
from mmext.data.annotations.objects import IGNORED, AnnotatedImage, Instance
from mmext.data.legends import Legend
from mmext.data.masks import IGNORE, read_binary_mask, read_label_map
from mmext.messages import ManyProblems

UNLABELLED = -1
"""``IGNORE`` among class numbers, which may pass 255."""

_INDEX_VERSION = 2
_CACHED_FROM = 1000  # images


@dataclass(frozen=True)
class MaskedImage:
    """An image and its label map, or with ``label`` its mask of that class.

    Attributes:
        foreground: The value or colour of that class in the mask, if the mask leaves it open.
    """

    path: str
    mask: str
    label: int = 0
    foreground: int | str | None = None

    def read(self, legend: Legend) -> np.ndarray:
        """Return class numbers, with 0 for background and ``UNLABELLED``."""
        values = self._values(legend).astype(np.int16)
        return np.where(values == IGNORE, UNLABELLED, values * (self.label or 1))

    def _values(self, legend: Legend) -> np.ndarray:
        if not self.label:
            return read_label_map(self.mask, self.path, legend)
        name = legend.names[self.label - 1]
        return read_binary_mask(
            self.mask, self.path, name, legend=legend, foreground=self.foreground
        )


@dataclass(frozen=True)
class OutlinedImage(MaskedImage):
    """An image whose label map is painted from the objects in the annotation file ``mask``.

    Attributes:
        boxed: Its objects have only boxes.
    """

    packed: bytes = b""  # pickled, since forked workers would copy nested lists page by page
    boxed: bool = field(default=False, repr=False)  # the text is a cache's key

    @classmethod
    def of(cls, image: AnnotatedImage, labels: dict[str, int]) -> "OutlinedImage":
        """Boxes are filled. Unless the file has layers, small objects go on top of large ones.

        Args:
            labels: Each class's number. Other classes are background.
        """
        instances = image.instances
        if not image.layered:
            instances = [found for found in instances if found.name in labels]
            instances.sort(key=lambda found: -found.area)
        layers = [
            (
                UNLABELLED if found.name == IGNORED else labels.get(found.name, 0),
                found.outline or [shapes.corners(found.box)],
            )
            for found in instances
        ]
        packed = pickle.dumps((image.height, image.width, layers))
        boxed = bool(instances) and all(map(_is_box, instances))
        return cls(image.path, image.source, packed=packed, boxed=boxed)

    def read(self, legend: Legend) -> np.ndarray:
        height, width, layers = pickle.loads(self.packed)
        labels = np.zeros((height, width), np.int16, order="F")  # as the outlines are decoded
        for label, outline in layers:
            np.copyto(labels, label, where=shapes.decode(outline, height, width))
        return np.ascontiguousarray(labels)


def _is_box(found: Instance) -> bool:
    return found.outline in (None, [shapes.corners(found.box)])


def count_pixels(images: Sequence[MaskedImage], legend: Legend) -> sparse.csr_array:
    """Return (images, 1 + classes) pixel counts. Every mask is read and checked for them.

    Those of a large set are kept in the user's cache, until one of its files changes.

    Raises:
        ManyProblems: Naming each mask that cannot be read.
    """
    if len(images) < _CACHED_FROM:
        return _count(images, legend)
    states = [bulk.key_of(ascii(i)) + bulk.stamp(i.path) + bulk.stamp(i.mask) for i in images]
    path = bulk.cache_file(f"pixels-v{_INDEX_VERSION}-{bulk.key_of(ascii((legend, states)))}.npz")
    if path.is_file():
        return sparse.csr_array(sparse.load_npz(path))
    pixels = _count(images, legend)
    sparse.save_npz(packed := io.BytesIO(), pixels)
    bulk.store(path, packed.getvalue())
    return pixels


def is_binary(images: Sequence[MaskedImage], legend: Legend) -> bool:
    """Say whether masks are those of a single class, in which white is that class.

    Only a mask that holds both 1 and 255 shows that 255 marks ignored pixels instead.
    """
    if legend.values != {0: 0, 1: 1} or legend.colours:
        return False
    try:
        pixels = count_pixels(images, Legend(("1", "255"), {0: 0, 1: 1, IGNORE: 2}))
    except ManyProblems:  # no label maps, so they are read, or reported, as binary masks
        return True
    return not ((pixels[:, 1:] > 0).sum(1) == 2).any()


def region_counts(names: Sequence[str], shown: sparse.csr_array) -> dict[str, tuple[int, int]]:
    """Return each class's images and objects. All that an image shows of a class is one object.

    Args:
        shown: (images, names), above 0 where an image shows a class.
    """
    counts = (shown > 0).sum(0).tolist()
    return {name: (count, count) for name, count in zip(names, counts, strict=True)}


def _count(images: Sequence[MaskedImage], legend: Legend) -> sparse.csr_array:
    problems: list[str] = []

    def count(image: MaskedImage) -> tuple[np.ndarray, np.ndarray]:
        try:
            counts = np.bincount(image.read(legend).ravel() - UNLABELLED)[-UNLABELLED:]
        except ValueError as error:
            problems.append(str(error))
            counts = np.zeros(0, int)
        return counts[counts > 0], np.flatnonzero(counts)

    counts, labels = zip(*bulk.in_threads(count, images, "Reading masks"), strict=True)
    if problems:
        raise ManyProblems(sorted(problems))
    ends = np.cumsum([0, *map(len, labels)])
    shape = (len(images), len(legend.names) + 1)
    return sparse.csr_array((np.concatenate(counts), np.concatenate(labels), ends), shape)
