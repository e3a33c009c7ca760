"""Cross-validation of the ridge: it chooses the settings, and counts what they get right."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from mmext.data.masks import IGNORE
from mmext_svf.core.drawing import Survey, draw
from mmext_svf.core.features import resized
from mmext_svf.core.fitting.examples import Example
from mmext_svf.core.fitting.model import refiner
from mmext_svf.core.fitting.presence import as_scores, calibrate, evidence
from mmext_svf.core.fitting.ridge import cell_scores, class_weights, moments, others, solve

# The first of each serves if nothing can be held out.
PENALTIES = (3e-4, 3e-5, 3e-3)
BACKGROUND_SHIFTS = (-0.15, 0, 0.15, -0.3)


@dataclass(frozen=True)
class Settings:
    """What cross-validation decides.

    Attributes:
        shift: Added to the background's score. Below 0 the classes grow.
        calibration: See ``calibrate``.
        follows_colours: Whether edges move onto the image's own, which can erase thin objects.
    """

    penalty: float
    shift: float
    calibration: Tensor
    follows_colours: bool = True

    def head(self, sums: Tensor) -> Tensor:
        head = solve(sums, self.penalty)
        head[-1, 0] += self.shift
        return head


@dataclass(frozen=True)
class Folded:
    """Images in folds, as one backbone sees them.

    Attributes:
        features: (1, h, w, D) for each.
        shares: (1, 1 + K, CELLS h, CELLS w) for each.
        folds: Each one's.
    """

    examples: Sequence[Example]
    features: Sequence[Tensor]
    shares: Sequence[Tensor]
    folds: np.ndarray

    @cached_property
    def areas(self) -> Tensor:
        """(images, 1 + K) in cells."""
        return torch.cat([shares.sum((2, 3)) for shares in self.shares])

    @cached_property
    def weights(self) -> Tensor:
        return class_weights(self.areas.sum(0))

    @cached_property
    def moments(self) -> Tensor:
        """Those of each fold."""
        sums: dict[int, Tensor] = {}
        for fold, features, shares in zip(self.folds, self.features, self.shares, strict=True):
            sums[fold] = sums.get(fold, 0) + moments(features, shares, self.weights)
        return torch.stack([sums[fold] for fold in sorted(sums)])

    @cached_property
    def shows(self) -> np.ndarray:
        """(images, K)."""
        return (self.areas[:, 1:] > 0).cpu().numpy()

    @cached_property
    def is_scored(self) -> np.ndarray:
        """(K,). A class in a single fold cannot be both learnt and tested."""
        return np.array([len(set(self.folds[shown])) > 1 for shown in self.shows.T])

    def validate(self) -> tuple[Settings, np.ndarray | None]:
        """Return the settings with the best held-out mIoU, and their ``overlaps`` if any."""
        if not self.is_scored.any():
            nothing = self.areas.new_zeros(*self.shows.shape, 3)
            return Settings(PENALTIES[0], BACKGROUND_SHIFTS[0], self._calibration(nothing)), None
        penalty, shift, scores = self._best_ridge()
        calibration = self._calibration(torch.cat([evidence(x) for x in scores]))
        trials = (Settings(penalty, shift, calibration, follows) for follows in (True, False))
        drawn = [
            (s, np.stack([self._drawn(i, x, s) for i, x in enumerate(scores)])) for s in trials
        ]
        return max(drawn, key=lambda trial: mean_iou(trial[1].sum(0)))

    def overlaps(self, settings: Settings, images: np.ndarray) -> np.ndarray:
        """Return (images, K, 2) intersections and unions, each by a ridge of the other folds."""
        heads = {f: settings.head(others(self.moments, f)) for f in set(self.folds[images])}
        scores = (cell_scores(self.features[i], heads[self.folds[i]]) for i in images)
        return np.stack([self._drawn(i, x, settings) for i, x in zip(images, scores, strict=True)])

    def _best_ridge(self) -> tuple[float, float, list[Tensor]]:
        """Return a penalty, a shift and their held-out scores. Cells stand in for pixels here."""
        best = -1.0
        for penalty in PENALTIES:
            heads = [solve(others(self.moments, f), penalty) for f in range(len(self.moments))]
            pairs = zip(self.features, self.folds, strict=True)
            scores = [cell_scores(features, heads[fold]) for features, fold in pairs]
            for shift in BACKGROUND_SHIFTS:
                shifted = [torch.cat([x[:, :1] + shift, x[:, 1:]], 1) for x in scores]
                confusion = torch.stack([*map(_confusion, shifted, self.shares)]).sum(0)
                if (score := float(mean_iou(self._counted(confusion.cpu().numpy())))) > best:
                    best, chosen = score, (penalty, shift, shifted)
        return chosen

    def _calibration(self, found: Tensor) -> Tensor:
        is_shown, is_scored = (
            torch.tensor(x).to(found.device) for x in (self.shows, self.is_scored)
        )
        return calibrate(found, is_shown, is_scored)

    def _drawn(self, number: int, scores: Tensor, settings: Settings) -> np.ndarray:
        """Count the overlaps of what ``mmext segment`` would draw from an image's ``scores``."""
        example, count = self.examples[number], scores.shape[1]
        image = resized(example.image, *example.labels.shape)
        survey = Survey(as_scores(scores, settings.calibration))
        labels = draw(image, survey, refine=refiner(settings.follows_colours)).labels
        pairs = (example.labels.astype(int) * count + labels)[example.labels != IGNORE]
        return self._counted(np.bincount(pairs, minlength=count**2).reshape(count, count))

    def _counted(self, confusion: np.ndarray) -> np.ndarray:
        both = confusion.diagonal()
        either = confusion.sum(0) + confusion.sum(1) - both
        return np.stack([both, either], 1)[1:] * self.is_scored[:, None]


def class_iou(overlaps: np.ndarray) -> np.ndarray:
    """Return IoU in percent from (..., K, 2) summed counts; NaN for a class with none."""
    both, either = np.moveaxis(overlaps, -1, 0)
    return 100 * both / np.where(either > 0, either, np.nan)


def mean_iou(overlaps: np.ndarray) -> np.ndarray:
    return np.nanmean(class_iou(overlaps), -1)


def _confusion(scores: Tensor, shares: Tensor) -> Tensor:
    """Return the area of each label, in rows, that each label wins."""
    count, winners = scores.shape[1], scores.max(1).indices.flatten()
    return shares.new_zeros(count, count).index_add_(1, winners, shares.flatten(2)[0])
