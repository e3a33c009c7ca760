"""Segmenting by examples with no training. It joins the stages: features, concepts and drawing."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from statistics import median

import numpy as np
from torch import Tensor

from mmext.data.masks import IGNORE
from mmext.progress import with_progress
from mmext_svf.core.concepts import Concept, Example, learn, score
from mmext_svf.core.drawing import THRESHOLD, Refiner, Scores, Segmentation, Survey, draw
from mmext_svf.core.edges import follow_colours
from mmext_svf.core.features import Encoder, cell_side
from mmext_svf.core.outlines import LEAST_FILL, in_boxes
from mmext_svf.core.predictor import EmptyMask
from mmext_svf.core.reference import Reference
from mmext_svf.core.supports import Support, classes_in, largest_share, thickness
from mmext_svf.core.tiles import LEAST_ZOOM, Region, cut, side_of

SIZE = 420
LEAST_SIZE = 32  # pixels, of an input or a tile

_SUPPORT_DETAIL = 1.6  # a support is encoded once, so below SIZE it keeps more detail than queries
_LEAST_TILE = 512  # pixels; smaller ones cost time and show no more detail
_TILE_SLACK = 1.25  # objects are still found when they are smaller by this much
_CELLS_ACROSS = 2.5  # an object should be this thick
_TILES_PER_CLASS = 4  # of one support
_CLEARLY_SEEN = 0.03  # of an image


@dataclass(frozen=True)
class Learned:
    """A class, with the scale at which its supports were seen.

    Attributes:
        tile: The side in pixels of the square that shows it at that scale.
        share: Of a support, that its largest region covers. None if the supports were tiled.
    """

    concept: Concept
    tile: float
    share: float | None


@dataclass(frozen=True)
class Matcher:
    """Takes (H, W, 3) 8-bit BGR arrays of any size. Threads may share it.

    Attributes:
        outline: Finds the objects in an image's filled boxes. Default: by their features.
    """

    encoder: Encoder
    reference: Reference
    refine: Refiner = follow_colours
    outline: Callable[[np.ndarray, np.ndarray], np.ndarray] | None = None

    def encode(self, examples: Iterable[tuple[np.ndarray, np.ndarray]]) -> Learned:
        """Learn one class from images with their (H, W) 8-bit masks, in which 1 is foreground."""
        return self.learn([Support.of(image, mask) for image, mask in examples], 1)[0]

    def __call__(self, image: np.ndarray, classes: Sequence[Learned]) -> np.ndarray:
        """Return 0 for background, and from 1 the surest of the ``classes`` that claim a pixel."""
        return self.segment(image, classes).labels

    def segment(
        self, image: np.ndarray, classes: Sequence[Learned], threshold: float = THRESHOLD
    ) -> Segmentation:
        (survey,) = self.survey([image], classes)
        return draw(image, survey, threshold, self.refine)

    def learn(
        self, supports: Sequence[Support], count: int, tile: float | None = None
    ) -> list[Learned]:
        """Learn the classes 1 to ``count``. Each support is encoded once.

        Args:
            tile: The side of the tiles; 0 is for none. Default: one at which the objects show well.

        Raises:
            EmptyMask: With the position of a class that no support shows.
        """
        scales = self._scales(supports, count)
        tile = min(side for side, _ in scales) if tile is None else tile
        examples = defaultdict(list)
        for support in with_progress(supports, "Supports", delay=2):
            for label, example in self.examples(support, count, tile):
                examples[label].append(example)
        return [
            Learned(learn(examples[label], self.reference), *scale)
            for label, scale in enumerate(scales, 1)
        ]

    def survey(
        self, images: Sequence[np.ndarray], classes: Sequence[Learned], tile: float | None = None
    ) -> list[Survey]:
        """Score images for ``draw``. For ``tile`` see ``learn``."""
        scorer = partial(self._score, [learned.concept for learned in classes])
        side = min(learned.tile for learned in classes) if tile is None else tile
        surveys = []
        for image, whole in zip(images, scorer(images), strict=True):
            settled = _settled(whole, classes, side_of(image.shape)) if tile is None else []
            surveys.append(Survey.of(image, whole, scorer, side, settled))
        return surveys

    def examples(self, support: Support, count: int, tile: float) -> list[tuple[int, Example]]:
        """Return what one support says of each class. A subclass may keep this, and ``sizes``."""
        return [
            (label, Example.of(features, support.mask(labels, label)))
            for features, labels in self._views(support, tile)
            for label in range(1, count + 1)
        ]

    def sizes(self, support: Support) -> dict[int, tuple[float, float, float]]:
        """Return for each class of a support the image's side, a tile's, and the class's share."""
        cells, labels = self.encoder.size / cell_side(self.encoder.backbone), support.labels()
        masks = ((label, labels == label) for label in classes_in(labels))
        return {
            label: (side_of(m.shape), cells * thickness(m) / _CELLS_ACROSS, largest_share(m))
            for label, m in masks
        }

    def _score(self, concepts: Sequence[Concept], images: Sequence[np.ndarray]) -> list[Scores]:
        return [score(features, concepts) for features in self.encoder.each(images)]

    def _scales(self, supports: Sequence[Support], count: int) -> list[tuple[float, float | None]]:
        """Return each class's ``tile`` and ``share``."""
        least, found = max(self.encoder.size, _LEAST_TILE), defaultdict(list)
        for support in supports:
            for label, sizes in self.sizes(support).items():
                found[label].append(sizes)
        scales: list[tuple[float, float | None]] = []
        for label in range(1, count + 1):
            if label not in found:
                raise EmptyMask(label - 1)
            side, tile, share = map(median, zip(*found[label], strict=True))
            if side >= LEAST_ZOOM * (tile := _in_steps(tile, least)):
                scales.append((tile, None))
            else:
                scales.append((_in_steps(_TILE_SLACK * side, least), share))
        return scales

    def _views(self, support: Support, tile: float) -> Iterator[tuple[Tensor, np.ndarray]]:
        """Yield the features and labels of the whole image, and of its most telling tiles."""
        image, labels, size = support.image(), support.labels(), self.encoder.size
        encoder = replace(self.encoder, size=max(size, min(round(_SUPPORT_DETAIL * size), SIZE)))
        for region in [np.s_[:, :], *_telling(labels, tile)]:
            features, part = encoder(image[region]), labels[region].copy()
            for label in classes_in(part) if support.boxed else ():
                filled = part == label
                kept = self._outlined(image[region], features, filled)
                if kept.sum() >= LEAST_FILL * filled.sum():
                    part[filled & ~kept] = IGNORE
            yield features, part

    def _outlined(self, image: np.ndarray, features: Tensor, filled: np.ndarray) -> np.ndarray:
        if self.outline:
            return self.outline(image, filled)
        return in_boxes(image, features, self.reference, filled)


def _in_steps(side: float, least: int) -> int:
    """Round a tile's side, so that like supports cut a query alike and its features can be kept."""
    return round(least * 2 ** (max(round(2 * math.log2(side / least)), 0) / 2))


def _telling(labels: np.ndarray, side: float) -> list[Region]:
    """Return the tiles that show most of each class, or of a negative some that are spread out."""
    regions = [tile.region for tile in cut(labels.shape, side)]
    if len(regions) == 1:
        return []
    chosen: set[int] = set()
    for label in classes_in(labels):
        areas = np.array([np.count_nonzero(labels[region] == label) for region in regions])
        chosen.update(i for i in np.argsort(-areas, kind="stable")[:_TILES_PER_CLASS] if areas[i])
    spread = np.linspace(0, len(regions) - 1, _TILES_PER_CLASS + 2)[1:-1].round().astype(int)
    return [regions[i] for i in sorted(chosen or set(spread))]


def _settled(whole: Scores, classes: Sequence[Learned], side: float) -> list[int]:
    """Return the classes that a large image shows as the supports do, only with more pixels.

    At the supports' scale in pixels, an object's share would shrink with the square of the zoom.
    """
    return [
        number
        for number, learned in enumerate(classes)
        if learned.share is not None
        and whole.presence[number] > 0
        and largest_share(whole.logits[number].numpy() > 0)
        >= max(learned.share * learned.tile / side, _CLEARLY_SEEN)
    ]
