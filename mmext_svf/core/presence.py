"""Whether an image shows a class at all.

The weights below were fitted for DINOv2-S, on episodes with and without the class. Another
backbone's likeness counts from its own chance level. Where that is high, a class rises less far
above it, so the rise is stretched.
"""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

_LIKENESS_WEIGHT, _EVEN_LIKENESS, _GROWTH_WITH_SHOTS = 5.7, 0.342, 0.06
_PEAK_WEIGHT, _NEARNESS_WEIGHT, _CONTRAST_BIAS = 3.0, 4.0, 1.7
_SAME_SCENE, _SCENE_WEIGHT = 0.2, 20.0
_USUAL_CHANCE = 0.073
_STRETCH_BY_CHANCE = (0.12, 0.25), (1.0, 2.7)  # the second is from DINO and a ResNet
_LEAST_OWN_RISE = 0.45
_BEST_CELLS = 3
_MOST_SHOTS = 10
_SMALL = 0.02


@dataclass(frozen=True)
class Evidence:
    """What a class's examples say about its presence elsewhere. All vectors have unit length.

    Attributes:
        prototype: (C,) the mean of its cells.
        inside: (N, C) cells of the class.
        outside: (M, C) other cells. There are none if the class fills its examples.
        scenes: (examples, C) the mean of each.
        peak: The best score of a cell of the examples.
        shots: How many examples show the class.
        chance: See ``Reference``.
    """

    prototype: Tensor
    inside: Tensor
    outside: Tensor
    scenes: Tensor
    peak: Tensor
    shots: int
    chance: float

    @property
    def _stretch(self) -> Tensor:
        """It is at least so large that the examples' own cells count as present."""
        rise = ((self.inside @ self.prototype).max() - self.chance).clamp_min(_SMALL)
        usual = float(np.interp(self.chance, *_STRETCH_BY_CHANCE))
        return (_LEAST_OWN_RISE / rise).clamp_min(usual)

    def __call__(self, cells: Tensor, scores: Tensor, eligible: Tensor) -> Tensor:
        """Return the log-odds that an image shows the class. Two tests must both pass.

        Its best cells must resemble the class. In a scene like an example's, such as the same
        street or stain, everything does. There they must also stand out from the background.

        Args:
            cells: (N, C) the image's features.
            scores: (N,) the ridge's.
            eligible: (N,) the cells that no other class has won.
        """
        stretch = self._stretch
        # ONNX Runtime miscomputes a transposed matrix times a vector, so this one is a column.
        likeness = _USUAL_CHANCE + stretch * ((cells @ self.prototype[:, None])[:, 0] - self.chance)
        likeness, scores = likeness.masked_fill(~eligible, 0), scores.masked_fill(~eligible, 0)
        count = min(_BEST_CELLS, len(cells))
        # A mean of several examples is more like anything than one example is.
        even = _EVEN_LIKENESS * min(self.shots, _MOST_SHOTS) ** _GROWTH_WITH_SHOTS
        resembles = _LIKENESS_WEIGHT * _log(likeness.topk(count).values.mean() / even)

        by_likeness, by_score = (x / x.max().clamp_min(_SMALL) for x in (likeness, scores))
        best = (by_likeness + by_score).topk(count).indices
        stands_out = _CONTRAST_BIAS + _PEAK_WEIGHT * _log(scores[best].mean() / self.peak)
        if len(self.outside):
            near, far = (_distance(cells[best], kept) for kept in (self.inside, self.outside))
            stands_out += _NEARNESS_WEIGHT * _log((far / near).mean())
        novelty = stretch * _distance(F.normalize(cells.mean(0, keepdim=True)), self.scenes)[0]
        return resembles.minimum(stands_out + _SCENE_WEIGHT * (novelty - _SAME_SCENE).relu())


def _distance(cells: Tensor, others: Tensor) -> Tensor:
    """Return each cell's cosine distance to the nearest of ``others``."""
    return (1 - (cells @ others.T).amax(1)).clamp_min(1e-4)


def _log(ratio: Tensor) -> Tensor:
    return torch.log(ratio.clamp_min(_SMALL))
