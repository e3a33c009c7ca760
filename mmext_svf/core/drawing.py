"""The last stage of segmenting: from the scores of an image and its tiles to a label map.

Nothing here knows where the scores come from.
"""

import math
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from mmext_svf.core.edges import follow_colours
from mmext_svf.core.labelling import label_map
from mmext_svf.core.tiles import Region, Tile, cut

THRESHOLD = 0.5

_TILES_AT_ONCE = 16
_POINTS_PER_CELL = 4  # where tiles are joined
_PRIOR_ROUNDS = 30
_TRACE = 0.2  # a probability that no refinement turns into a mask


@dataclass(frozen=True)
class Scores:
    """What a model makes of one image or tile, on the CPU.

    Attributes:
        logits: (K, h, w), of each class against the background. The cells tile the image.
        presence: (K,) log-odds that the class is there at all.
    """

    logits: Tensor
    presence: Tensor


Scorer = Callable[[Sequence[np.ndarray]], Sequence[Scores]]
"""Scores each of some 8-bit BGR images."""

Refiner = Callable[[Tensor, np.ndarray], Tensor]
"""Turns the classes' (K, h, w) probabilities and their image into finer ones."""


@dataclass(frozen=True)
class Segmentation:
    """One image's result.

    Attributes:
        labels: (H, W) 8-bit: 0 for background, and the classes from 1.
        presence: For each class, from 0 to 1, how likely the image is to show it.
    """

    labels: np.ndarray
    presence: np.ndarray


@dataclass(frozen=True)
class Survey:
    """The scores of a whole image and, if it was tiled, of each tile.

    Attributes:
        settled: The classes, from 0, that are drawn from the whole image although it has tiles.
    """

    whole: Scores
    tiles: Sequence[tuple[Tile, Scores]] = ()
    settled: Collection[int] = ()

    @classmethod
    def of(
        cls,
        image: np.ndarray,
        whole: Scores,
        scorer: Scorer,
        tile: float | None,
        settled: Collection[int] = (),
    ) -> "Survey":
        """Add the scores of tiles with the side ``tile``, if the image is much larger than that."""
        tiles = cut(image.shape, tile)
        if len(tiles) == 1 or len(settled) == len(whole.presence):
            return cls(whole)
        scores: list[Scores] = []
        for start in range(0, len(tiles), _TILES_AT_ONCE):
            scores += scorer([image[part.region] for part in tiles[start : start + _TILES_AT_ONCE]])
        return cls(whole, list(zip(tiles, scores, strict=True)), settled)

    @property
    def presence(self) -> Tensor:
        """(K,) log-odds. One sure tile is enough, and so are many that are fairly sure."""
        if not self.tiles:
            return self.whole.presence
        mean = self._of_tiles.logsumexp(0) - math.log(len(self.tiles))
        return self.whole.presence.maximum(mean).maximum(self._of_tiles.amax(0) - self._luck)

    def probabilities(self, classes: Tensor, shape: Sequence[int], least: float) -> Tensor:
        """Return one (len(classes), h, w) map for an image of ``shape``.

        Args:
            least: The log-odds that a class's presence must reach.
        """
        logits = self.whole.logits[classes]
        tiled = torch.tensor([int(number) not in self.settled for number in classes])
        if self.tiles and tiled.any():
            joined = self._joined(classes[tiled], shape, least)
            logits = _resized(logits, joined.shape[1:])
            logits[tiled] = joined
        return F.pad(logits, (0, 0, 0, 0, 1, 0)).softmax(0)[1:]

    @property
    def _luck(self) -> float:
        """The log-odds that the best tile is taken to gain from their number alone."""
        return math.log(len(self.tiles)) / 2

    @property
    def _rarity(self) -> Tensor:
        """(K,) log-odds against a tile's showing each class, judging by all tiles.

        Presence assumes even odds. In a crowd, a tile that is in doubt most likely shows the class.
        """
        odds, count = torch.zeros_like(self.whole.presence), len(self.tiles)
        for _ in range(_PRIOR_ROUNDS):  # expectation maximisation (Saerens et al., 2002)
            odds = ((1 + (self._of_tiles + odds).sigmoid().sum(0)) / (count + 2)).logit()
        return (-odds).clamp_max(self._luck)

    @cached_property
    def _of_tiles(self) -> Tensor:
        return torch.stack([scores.presence for _, scores in self.tiles])

    def _joined(self, classes: Tensor, shape: Sequence[int], least: float) -> Tensor:
        """Blend the logits of the tiles that show each class. A tile counts least at its edges."""
        first, scores = self.tiles[0]
        grid = [
            round(side * _POINTS_PER_CELL * cells / span.stop)
            for side, cells, span in zip(shape, scores.logits.shape[1:], first.region, strict=True)
        ]
        total, weights = torch.zeros(len(classes), *grid), torch.zeros(grid)
        needed = self._of_tiles.amax(0).minimum(least + self._rarity)
        for tile, scores in self.tiles:
            rows, columns = _scaled(tile.region, shape, grid)
            size = weights[rows, columns].shape
            weight = torch.outer(*(torch.bartlett_window(n + 2, False)[1:-1] for n in size))
            shown = (scores.presence >= needed)[:, None, None] * scores.logits.sigmoid()
            total[:, rows, columns] += weight * _resized(shown[classes], size)
            weights[rows, columns] += weight
        return (total / weights).logit(1e-6)


@torch.no_grad()
def draw(
    image: np.ndarray,
    scores: Survey,
    threshold: float = THRESHOLD,
    refine: Refiner = follow_colours,
) -> Segmentation:
    """Label the pixels of the classes whose presence reaches ``threshold``."""
    shape, presence = image.shape[:2], scores.presence.sigmoid()
    labels = np.zeros(shape, np.uint8)
    if len(classes := (presence >= threshold).nonzero()[:, 0]):
        planes = scores.probabilities(classes, shape, float(torch.tensor(threshold).logit()))
        is_joined = planes.shape[1:] != scores.whole.logits.shape[1:]
        for tile in [tile for tile, _ in scores.tiles] if is_joined else cut(shape, None):
            rows, columns = _scaled(tile.region, shape, planes.shape[1:])
            part, pixels = planes[:, rows, columns], image[tile.region]
            if (seen := part.amax((1, 2)) > _TRACE).any():
                found = _surest(refine(part[seen], pixels), pixels.shape[:2])
                values = np.array([0, *(classes[seen] + 1).tolist()], np.uint8)
                labels[tile.core] = values[found[tile.inner]]
    return Segmentation(labels, presence.numpy())


def _surest(probabilities: Tensor, size: Sequence[int]) -> np.ndarray:
    background = 1 - probabilities.sum(0)
    return label_map([torch.stack([background, plane]) for plane in probabilities], size)


def _resized(planes: Tensor, size: Sequence[int]) -> Tensor:
    return F.interpolate(planes[None], tuple(size), mode="bilinear")[0]


def _scaled(region: Region, shape: Sequence[int], grid: Sequence[int]) -> Region:
    rows, columns = (
        slice(round(span.start * points / side), round(span.stop * points / side))
        for span, side, points in zip(region, shape, grid, strict=True)
    )
    return rows, columns
