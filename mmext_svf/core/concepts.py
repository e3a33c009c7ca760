"""The middle stage of segmenting by examples: from features and labels to scores.

It runs no network, so a new example costs milliseconds on features that are kept.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from mmext.data.masks import IGNORE
from mmext_svf.core.drawing import Scores
from mmext_svf.core.features import resized

_PENALTY = 0.02
_LIKENESS = 0.14
_ROUNDS = 3
_CUT = 0.6
_SHARPNESS = 10


@dataclass(frozen=True)
class Example:
    """What one image or tile says about one class.

    Attributes:
        features: (C, h, w) from an ``Encoder``.
        inside: (h, w): the share of each cell that shows the class.
        known: (h, w): the share that is known to show it or not to.
    """

    features: Tensor
    inside: Tensor
    known: Tensor

    @classmethod
    def of(cls, features: Tensor, mask: np.ndarray) -> "Example":
        """``mask`` has any size, and holds 1 for the class, 0 for anything else and ``IGNORE``."""
        inside, known = (
            torch.from_numpy(resized(part.astype(np.float32), *features.shape[1:])).to(features)
            for part in (mask == 1, mask != IGNORE)
        )
        return cls(features, inside, known)


@dataclass(frozen=True)
class Concept:
    """A class, as its examples define it.

    Attributes:
        weight: (C,) gives its own cells a score of 1 on average, and others about 0.
        prototype: (C,) its cells' mean direction.
    """

    weight: Tensor
    prototype: Tensor


def learn(examples: Sequence[Example]) -> Concept:
    """Fit a ridge regression from the cells' features to their share of the class."""
    cells = torch.cat([_cells(example.features) for example in examples])
    inside = torch.cat([example.inside.flatten() for example in examples])
    known = torch.cat([example.known.flatten() for example in examples])
    mean = inside @ cells / inside.sum()
    moments = cells.T @ (cells * known[:, None]) / known.sum()
    moments.diagonal().add_(_PENALTY)
    weight = torch.linalg.solve(moments, mean)
    return Concept(weight / (weight @ mean), F.normalize(mean, dim=0))


def score(features: Tensor, concepts: Sequence[Concept]) -> Scores:
    """Score one image's (C, h, w) features for classes that compete for its cells."""
    cells = _cells(features)
    raw = cells @ torch.stack([concept.weight for concept in concepts], 1)
    likeness = cells @ torch.stack([concept.prototype for concept in concepts], 1)
    similarity = cells @ cells.T
    mixing = (similarity / (_LIKENESS * (1 - similarity.mean()).clamp_min(1e-3))).softmax(1)
    smooth = raw
    for _ in range(_ROUNDS):
        smooth = mixing @ smooth
    logits = _SHARPNESS * (smooth / smooth.amax(0).clamp_min(1e-3) - _CUT)
    evidence = likeness.amax(0).clamp_min(1e-3) * raw.amax(0).clamp_min(1e-3)
    presence = 4 * (evidence / 0.25).log()
    return Scores(logits.T.unflatten(1, features.shape[1:]).cpu(), presence.cpu())


def _cells(features: Tensor) -> Tensor:
    return features.flatten(1).T
