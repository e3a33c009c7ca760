"""The middle stage of segmenting by examples: from features and labels to scores.

It runs no network, so on features that are kept a new example costs milliseconds.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from mmext.data.masks import IGNORE
from mmext_svf.core.drawing import Scores
from mmext_svf.core.features import cells_of, resized
from mmext_svf.core.presence import Evidence
from mmext_svf.core.reference import Reference, directed

_PENALTY = 0.015  # for one example
_POSITION_PENALTY = 0.05
_TEMPERATURE = 0.14  # of the mean distance between an image's cells
_ROUNDS = 3
_CUT = 0.1, 0.45  # a score, plus a share of the image's best
_SHARPNESS = 15
_KEPT_INSIDE, _KEPT_OUTSIDE = 512, 4096
_HELD_OUT = 8
_MARGIN = 0.5  # in log-odds


@dataclass(frozen=True)
class Example:
    """What one image or tile says about one class.

    Attributes:
        features: (C, h, w) from an ``Encoder``.
        inside: (h * w,) the share of each cell that shows the class.
        known: (h * w,) the share that is known to show it or not to.
        background: (h * w,) the share that is known to show no class at all.
        moments: Its ``moments_of``, if they are kept for learning again. They are large.
    """

    features: Tensor
    inside: Tensor
    known: Tensor
    background: Tensor
    moments: Tensor | None = None

    @classmethod
    def of(cls, features: Tensor, mask: np.ndarray) -> "Example":
        """``mask`` has any size. It is 1 on the class, 2 on its rivals, or else 0 or ``IGNORE``."""
        shares = (
            torch.from_numpy(resized(part.astype(np.float32), *features.shape[1:]))
            for part in (mask == 1, mask != IGNORE, mask == 0)
        )
        return cls(features, *(share.flatten().to(features) for share in shares))

    @cached_property
    def total(self) -> Tensor:
        """(C,) the sum of the class's cells."""
        return self.inside @ cells_of(self.features)

    @cached_property
    def scene(self) -> Tensor:
        """(C,) the mean of all cells."""
        return self.features.mean((1, 2))


@dataclass(frozen=True)
class Concept:
    """A class, as its examples define it.

    Attributes:
        weight: (C,) gives its own cells a score of 1 on average, and others about 0.
        doubt: The log-odds that its presence loses, so that its negative examples count as absent.
    """

    weight: Tensor
    evidence: Evidence
    doubt: float = 0.0


def learn(examples: Sequence[Example], reference: Reference) -> Concept:
    """Fit a ridge regression from the cells' features to their share of the class.

    Some example must show the class. Those that do not are negatives.
    """
    examples = [example for example in examples if example.known.any()]
    moments = sum(map(moments_of, examples), torch.zeros(()))
    negatives = [e for e in examples if e.background.any() and not e.inside.any()]
    concept = _fit(examples, moments, reference)
    # Each is judged by a fit to the others, as a query would be. A mislabelled one is outvoted.
    found = []
    for negative in negatives[:: len(negatives) // _HELD_OUT + 1]:
        others = [example for example in examples if example is not negative]
        held_out = _fit(others, moments - moments_of(negative), reference)
        cells = cells_of(negative.features)
        unclaimed = negative.background > 0.5
        found.append(float(held_out.evidence(cells, cells @ held_out.weight, unclaimed)))
    return replace(concept, doubt=max(float(np.quantile(found, 0.8)) + _MARGIN, 0) if found else 0)


def score(features: Tensor, concepts: Sequence[Concept]) -> Scores:
    """Score one image's (C, h, w) features for classes that compete for its cells."""
    cells = cells_of(features)
    raw = cells @ torch.stack([concept.weight for concept in concepts], 1)
    logits = _logits(_spread(raw, cells)).T.unflatten(1, features.shape[1:])
    return Scores(logits.cpu(), presence_of(features, concepts))


def presence_of(features: Tensor, concepts: Sequence[Concept]) -> Tensor:
    """Return the ``presence`` of ``score`` alone, in a small part of the time."""
    cells = cells_of(features)
    raw = cells @ torch.stack([concept.weight for concept in concepts], 1)
    winners = raw.argmax(1)
    presence = [
        concept.evidence(cells, raw[:, i], winners == i) - concept.doubt
        for i, concept in enumerate(concepts)
    ]
    return torch.stack(presence).cpu()


def moments_of(example: Example) -> Tensor:
    """Return the (C, C) second moments of its known cells."""
    if example.moments is not None:
        return example.moments
    cells = cells_of(example.features)
    return cells.T @ (cells * example.known[:, None])


def _fit(examples: Sequence[Example], moments: Tensor, reference: Reference) -> Concept:
    inside = torch.cat([example.inside for example in examples])
    known = torch.cat([example.known for example in examples])
    mean = torch.stack([example.total for example in examples]).sum(0) / inside.sum()
    positions = reference.positions
    matrix = moments / known.sum() + _POSITION_PENALTY * positions.T @ positions
    shots = sum(bool(example.inside.any()) for example in examples)
    matrix.diagonal().add_(_PENALTY / math.sqrt(shots))
    weight = torch.linalg.solve(matrix, mean)
    weight = weight / (weight @ mean)
    scenes = torch.stack([example.scene for example in examples])
    own = _some(examples, inside > inside.max() / 2, _KEPT_INSIDE)
    others = _some(examples, (inside == 0) & (known > 0.5), _KEPT_OUTSIDE)
    peak = (own @ weight).max()
    prototype, scenes = directed(mean, positions), F.normalize(scenes)
    return Concept(weight, Evidence(prototype, own, others, scenes, peak, shots, reference.chance))


def _some(examples: Sequence[Example], chosen: Tensor, most: int) -> Tensor:
    """Return evenly spaced ``chosen`` cells. Joining all cells first would take most of a fit."""
    rows = chosen.nonzero()[:, 0]
    kept = torch.zeros_like(chosen).index_fill_(0, rows[:: len(rows) // most + 1], True)
    parts = zip(examples, kept.split([len(example.inside) for example in examples]), strict=True)
    return torch.cat([cells_of(example.features)[own] for example, own in parts])


def _spread(scores: Tensor, cells: Tensor) -> Tensor:
    """Average (cells, K) scores over like cells, so that an object's parts score alike.

    Likeness is relative to the image's variety. Otherwise all cells of a micrograph would merge.
    """
    similarity = cells @ cells.T
    mixing = (similarity / (_TEMPERATURE * (1 - similarity.mean()).clamp_min(1e-3))).softmax(1)
    for _ in range(_ROUNDS):
        scores = mixing @ scores
    return scores


def _logits(scores: Tensor) -> Tensor:
    """Cut each class by its own best score. Of those that claim a cell, the highest has it."""
    floor, share = _CUT
    best = scores.amax(0).clamp_min(floor)
    logits = _SHARPNESS * ((scores - floor) / best - share)
    strengths = scores / best.sqrt()  # or a thin class, whose scores are low, would never win
    top, winner = strengths.masked_fill(logits <= 0, -math.inf).max(1, keepdim=True)
    behind = logits.gather(1, winner) - _SHARPNESS * (top - strengths).abs()
    return logits.where(top.isinf(), logits.minimum(behind))
