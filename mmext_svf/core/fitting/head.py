"""The head of a fitted model: a ridge regression, blended with matching by examples.

The ridge wins once a class has several images. With one or two, matching as in ``mmext segment``
is far better, since it adapts to each query.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from mmext.io.weights import under_prefix
from mmext_svf.core.concepts import Concept, score
from mmext_svf.core.drawing import Scores
from mmext_svf.core.fitting.network import deepest
from mmext_svf.core.fitting.presence import NEVER, evidence
from mmext_svf.core.fitting.ridge import SHARPNESS, cell_scores
from mmext_svf.core.presence import Evidence


class Opinions(NamedTuple):
    """What both methods make of N images. Logits are (N, K, h, w), against the background.

    Attributes:
        presence: (N, K) log-odds, by matching.
    """

    ridge: Tensor
    matched: Tensor
    presence: Tensor

    @classmethod
    def of(cls, features: Tensor, ridge: Tensor, concepts: Mapping[int, Concept]) -> "Opinions":
        """``concepts`` are by the classes' numbers from 0. With any, N must be 1."""
        logits = ridge_logits(features, ridge)
        if not concepts:
            return cls(logits, logits, torch.zeros_like(logits[:, :, 0, 0]))
        found, numbers = score(deepest(features)[0], list(concepts.values())), list(concepts)
        rows = [numbers.index(k) if k in numbers else len(numbers) for k in range(logits.shape[1])]
        matched, presence = (
            torch.cat([part, torch.full_like(part[:1], NEVER)])[rows][None].to(logits)
            for part in (found.logits, found.presence)
        )
        return cls(logits, F.interpolate(matched, logits.shape[2:], mode="bilinear"), presence)

    def logits(self, matching: Tensor) -> Tensor:
        """Blend with each class's share of matching."""
        return self.ridge + matching[:, None, None] * (self.matched - self.ridge)

    def verdict(self, matching: Tensor, calibration: Tensor) -> tuple[Tensor, Tensor]:
        """Return the fields of ``Scores`` for the batch."""
        logits = self.logits(matching)
        return logits, (evidence(logits, self.presence) * calibration).sum(2)


class Head(nn.Module):
    """Turns features into the fields of ``Scores``. It is built from its own state dict.

    Attributes:
        ridge: See ``solve``.
        matching: (K,) from 0 to 1.
        calibration: See ``calibrate``.
        concepts: The fields of each class's ``Concept``, by its number from 0. It is empty if no
            class is matched.
    """

    ridge: Tensor
    matching: Tensor
    calibration: Tensor

    def __init__(self, state: Mapping[str, Tensor]) -> None:
        super().__init__()
        for name in ("ridge", "matching", "calibration"):
            self.register_buffer(name, state[name])
        self.concepts = nn.ModuleDict()
        for number in map(str, range(len(self.matching))):
            if own := under_prefix(state, f"concepts.{number}."):
                self.concepts[number] = nn.Module()
                for name, value in own.items():
                    self.concepts[number].register_buffer(name, value)

    @classmethod
    def of(
        cls, ridge: Tensor, concepts: Mapping[int, Concept], matching: Tensor, calibration: Tensor
    ) -> "Head":
        state = dict(ridge=ridge, matching=matching, calibration=calibration)
        for number, concept in concepts.items():
            own = dict(vars(concept.evidence), weight=concept.weight, doubt=concept.doubt)
            state |= {
                f"concepts.{number}.{k}": torch.as_tensor(v).to(ridge) for k, v in own.items()
            }
        return cls(state)

    def forward(self, features: Tensor) -> tuple[Tensor, Tensor]:
        concepts = {int(k): _concept(**own._buffers) for k, own in self.concepts.items()}
        return Opinions.of(features, self.ridge, concepts).verdict(self.matching, self.calibration)


def ridge_logits(features: Tensor, ridge: Tensor) -> Tensor:
    scores = cell_scores(features, ridge)
    return SHARPNESS * (scores[:, 1:] - scores[:, :1])


def as_scores(verdict: tuple[Tensor, Tensor]) -> Scores:
    """Return what ``draw`` takes, for a batch of one."""
    return Scores(*(part[0].cpu() for part in verdict))


def _concept(weight: Any, doubt: Any, shots: Any, chance: Any, **rest: Any) -> Concept:
    return Concept(weight, Evidence(shots=int(shots), chance=float(chance), **rest), float(doubt))
