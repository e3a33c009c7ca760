"""Cross-validation of the head: it chooses the settings, and counts what they get right."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from mmext.data.masks import IGNORE
from mmext.progress import with_progress
from mmext_svf.core import concepts
from mmext_svf.core.concepts import Concept
from mmext_svf.core.drawing import Survey, draw
from mmext_svf.core.features import resized
from mmext_svf.core.fitting.examples import Example
from mmext_svf.core.fitting.head import Head, Opinions, as_scores, ridge_logits
from mmext_svf.core.fitting.model import refiner
from mmext_svf.core.fitting.network import deepest
from mmext_svf.core.fitting.presence import NEVER, calibrate, evidence, gated, with_background
from mmext_svf.core.fitting.ridge import SHARPNESS, class_weights, moments, others, solve
from mmext_svf.core.reference import Reference

PENALTIES = (3e-4, 3e-5, 3e-3)
BACKGROUND_SHIFTS = (0, -0.15, 0.15, -0.3)
MATCHING_SHARES = (1, 0.5, 0)

_MATCHED_IMAGES = 10  # with a class, and as many without; more only cost time
_RIDGE_HANDICAP = 5  # mIoU, divided by the images: its settings were chosen on these same few


@dataclass(frozen=True)
class Settings:
    """What cross-validation decides. For ``matching`` and ``calibration`` see ``Head``.

    Attributes:
        shift: Added to the ridge's score of the background. Below 0 the classes grow.
        follows_colours: Whether edges move onto the image's own, which can erase thin objects.
    """

    penalty: float
    shift: float
    matching: Tensor
    calibration: Tensor
    follows_colours: bool = True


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
    reference: Reference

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
        is_shown = torch.from_numpy(self.shows.any(0)).to(self.areas)
        # Until a score says otherwise, a class is matched just as `mmext segment` would do it.
        calibration = torch.stack([0 * is_shown, 0 * is_shown, is_shown, NEVER * (1 - is_shown)], 1)
        settings = Settings(PENALTIES[0], 0, is_shown, calibration)
        if not self.is_scored.any():
            return settings, None
        settings = self._with_best_ridge(settings)
        images = np.arange(len(self.folds))
        opinions = self._opinions(settings, images)
        settings = self._with_best_blend(settings, opinions)
        trials = (replace(settings, follows_colours=follows) for follows in (True, False))
        drawn = [(trial, self._drawn(trial, images, opinions)) for trial in trials]
        return max(drawn, key=lambda pair: float(mean_iou(pair[1].sum(0))))

    def overlaps(self, settings: Settings, images: np.ndarray) -> np.ndarray:
        """Return (images, K, 2) intersections and unions, each by a head of the other folds."""
        return self._drawn(settings, images, self._opinions(settings, images))

    def head(self, settings: Settings) -> Head:
        """Fit to all images."""
        ridge, found = self._learn(settings, -1)
        return Head.of(ridge, found, settings.matching, settings.calibration)

    def _learn(self, settings: Settings, without: int) -> tuple[Tensor, dict[int, Concept]]:
        """Return the ridge and the concepts of all folds but one, or of all for -1."""
        sums = self.moments.sum(0) if without < 0 else others(self.moments, without)
        ridge = solve(sums, settings.penalty)
        ridge[-1, 0] += settings.shift
        usable = self.folds != without
        is_shown = self.shows[usable].any(0)
        ridge[-1, (1 + np.flatnonzero(~is_shown)).tolist()] = NEVER / SHARPNESS
        matched = np.flatnonzero(is_shown & bool(settings.matching.any()))
        return ridge, {k: self._concept(k, usable) for k in matched.tolist()}

    def _concept(self, number: int, usable: np.ndarray) -> Concept:
        examples = []
        for rows in (np.flatnonzero(usable & (self.shows[:, number] == x)) for x in (True, False)):
            for i in rows[:: max(-(-len(rows) // _MATCHED_IMAGES), 1)]:
                mask = self.examples[i].mask(number + 1)
                examples.append(concepts.Example.of(deepest(self.features[i])[0], mask))
        return concepts.learn(examples, self.reference)

    def _opinions(self, settings: Settings, images: np.ndarray) -> list[Opinions]:
        """Return them for images that their heads have not seen."""
        opinions = {}
        for fold in with_progress(set(self.folds[images]), "Cross-validating", delay=2):
            learnt = self._learn(settings, fold)
            for i in images[self.folds[images] == fold]:
                opinions[i] = Opinions.of(self.features[i], *learnt)
        return [opinions[i] for i in images]

    def _with_best_ridge(self, settings: Settings) -> Settings:
        scores = {}
        for penalty in PENALTIES:
            ridges = [solve(others(self.moments, f), penalty) for f in range(len(self.moments))]
            pairs = zip(self.features, self.folds, strict=True)
            logits = [ridge_logits(features, ridges[fold]) for features, fold in pairs]
            for shift in BACKGROUND_SHIFTS:
                shifted = (with_background(x - SHARPNESS * shift) for x in logits)
                scores[penalty, shift] = self._rough_score(shifted)
        penalty, shift = max(scores, key=scores.__getitem__)
        return replace(settings, penalty=penalty, shift=shift)

    def _with_best_blend(self, settings: Settings, opinions: Sequence[Opinions]) -> Settings:
        scored, trials = np.flatnonzero(self.is_scored).tolist(), []
        for share in MATCHING_SHARES:
            matching, calibration = settings.matching.clone(), settings.calibration.clone()
            matching[scored] = share
            found = torch.cat([evidence(x.logits(matching), x.presence) for x in opinions])
            calibration[scored] = calibrate(
                found[:, scored], self.areas[:, 1:][:, scored] > 0, share
            )
            score = self._rough_score(gated(*x.verdict(matching, calibration)) for x in opinions)
            handicap = _RIDGE_HANDICAP * (1 - share) / len(opinions)
            trials.append((score - handicap, matching, calibration))
        _, matching, calibration = max(trials, key=lambda trial: trial[0])
        return replace(settings, matching=matching, calibration=calibration)

    def _rough_score(self, logits: Iterable[Tensor]) -> float:
        """Return the mIoU of each image's (1, 1 + K, h, w) logits, with cells for pixels."""
        confusion = self.areas.new_zeros(len(self.weights), len(self.weights))
        for planes, shares in zip(logits, self.shares, strict=True):
            confusion.index_add_(1, planes.max(1).indices.flatten(), shares.flatten(2)[0])
        return float(mean_iou(self._counted(confusion.cpu().numpy())))

    def _drawn(
        self, settings: Settings, images: np.ndarray, opinions: Sequence[Opinions]
    ) -> np.ndarray:
        """Count the overlaps of what ``mmext segment`` would draw."""
        count, overlaps = len(self.weights), []
        for example, own in zip((self.examples[i] for i in images), opinions, strict=True):
            image, truth = resized(example.image, *example.labels.shape), example.labels
            survey = Survey(as_scores(own.verdict(settings.matching, settings.calibration)))
            labels = draw(image, survey, refine=refiner(settings.follows_colours)).labels
            pairs = (truth.astype(int) * count + labels)[truth != IGNORE]
            overlaps.append(self._counted(np.bincount(pairs, None, count**2).reshape(count, count)))
        return np.stack(overlaps)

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
