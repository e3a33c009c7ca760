"""From labelled images to a fitted model, with what cross-validation found on the way."""

import copy
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, replace
from statistics import mode

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from mmext.data.masks import IGNORE
from mmext.progress import with_progress
from mmext_svf.core.checkpoint import merge_factors
from mmext_svf.core.features import Encoder, resized
from mmext_svf.core.fitting.examples import Example
from mmext_svf.core.fitting.folds import (
    FOLDS,
    assign_folds,
    likeness,
    near_duplicates,
    parts_look_alikes,
)
from mmext_svf.core.fitting.model import FittedSegmentor
from mmext_svf.core.fitting.network import LayeredViT, Lower, deepest
from mmext_svf.core.fitting.ridge import CELLS
from mmext_svf.core.fitting.scale import Scale
from mmext_svf.core.fitting.tuning import tune
from mmext_svf.core.fitting.validation import Folded, Settings, mean_iou
from mmext_svf.core.reference import Reference
from mmext_svf.core.supports import Support
from mmext_svf.core.svf import apply_svf

_TILES, _FEWEST_TILES = 160, 4  # to learn from: of all images, and of one
_TRIAL_FOLDS = 2
_LEAST_GAIN = 0.5  # mIoU
_CONFIDENCE = 0.95


@dataclass(frozen=True)
class Trial:
    """What tuning did to the mIoU of images that it did not see."""

    images: int
    before: float
    after: float
    helps: bool


@dataclass(frozen=True)
class Outcome:
    """A model and the evidence for it. The arrays have a row for each image.

    Attributes:
        shows: (images, K), the classes that are large enough to be seen.
        groups: Near-duplicates have one number.
        are_alike: Most images look so alike that they had to test each other.
        overlaps: (images, K, 2) held-out intersections and unions before tuning, if there are any.
        trial: None if tuning was not tried.
    """

    model: FittedSegmentor
    shows: np.ndarray
    groups: np.ndarray
    are_alike: bool
    overlaps: np.ndarray | None
    trial: Trial | None


def fit_model(
    backbone: LayeredViT,
    normalise: Callable[[Tensor], Tensor],
    supports: Sequence[Support],
    count: int,
    size: int,
    tile: int | None,
    steps: int,
    seed: int,
) -> Outcome:
    """Fit the classes 1 to ``count``. ``backbone`` is frozen, in eval mode, and left as it is.

    Args:
        tile: See ``Scale.of``.
        steps: Of the trial of tuning. If it helps, as many follow on all images.
    """
    scale = Scale.of((s.labels() for s in supports), size, backbone.strides[0], tile)
    encoder = Encoder(backbone, normalise, size)
    examples, owners = _examples(supports, encoder, scale, backbone.strides[0])
    lowers, features = [], []
    for example in with_progress(examples, "Encoding", delay=2):
        lower = backbone.lower(normalise(torch.from_numpy(example.image).movedim(2, 0)[None]))
        features.append(backbone.upper(lower))
        lowers.append(Lower(features[-1][..., : lower.features.shape[3]], lower.tokens))
    shares = [example.shares(1 + count, features[0].device)[None] for example in examples]
    unfolded = Folded(examples, features, shares, owners, Reference.of(encoder))
    if not unfolded.shows.any():
        raise ValueError("No class is large enough to be seen. Raise --size, or give a --tile.")

    of_image = owners == np.arange(len(supports))[:, None]
    alike = _likeness(unfolded, of_image.argmax(1))
    groups = near_duplicates(alike)
    shows = of_image @ unfolded.shows
    folded = replace(unfolded, folds=assign_folds(groups, shows)[owners])
    settings, overlaps = folded.validate()

    trial = None
    if steps and overlaps is not None and len(folded.moments) == FOLDS:
        tuner = _Tuner(backbone, normalise, lowers, settings, steps, seed)
        trial, tuned = tuner.trial(folded, overlaps, owners, groups[owners])
        if trial and trial.helps:
            backbone, folded = tuner.finish(tuned, overlaps)

    shape = mode(example.image.shape[:2] for example in examples)
    head = folded.head(settings)
    model = FittedSegmentor(backbone, head, size, shape, asdict(scale), settings.follows_colours)
    by_image = None if overlaps is None else np.tensordot(of_image, overlaps, 1)
    return Outcome(model, shows, groups, parts_look_alikes(alike, groups), by_image, trial)


def measurably_better(before: np.ndarray, after: np.ndarray, groups: np.ndarray) -> bool:
    """Compare two sets of (images, K, 2) overlaps, by a Bayesian bootstrap over their groups."""
    draws = np.random.default_rng(0).exponential(size=(1000, groups.max() + 1))[:, groups]
    gains = mean_iou(np.tensordot(draws, after, 1)) - mean_iou(np.tensordot(draws, before, 1))
    gain = mean_iou(after.sum(0)) - mean_iou(before.sum(0))
    return bool(gain >= _LEAST_GAIN and (gains > 0).mean() >= _CONFIDENCE)


class _Tuner:
    """Tunes a copy of a backbone. ``merged`` is a plain one with the values so far."""

    def __init__(
        self,
        backbone: LayeredViT,
        normalise: Callable[[Tensor], Tensor],
        lowers: Sequence[Lower],
        settings: Settings,
        steps: int,
        seed: int,
    ) -> None:
        self.factored, self.merged = copy.deepcopy(backbone), copy.deepcopy(backbone)
        apply_svf(self.factored.upper_blocks)
        self.normalise, self.lowers, self.settings, self.steps = normalise, lowers, settings, steps
        self.rng = np.random.default_rng(seed)

    def trial(
        self, folded: Folded, overlaps: np.ndarray, owners: np.ndarray, groups: np.ndarray
    ) -> tuple[Trial | None, Folded]:
        """Tune without the folds that have the most groups, and test on those."""
        order = sorted(range(FOLDS), key=lambda fold: len(set(groups[folded.folds == fold])))
        held_out = np.flatnonzero(np.isin(folded.folds, order[-_TRIAL_FOLDS:]))
        if not (judged := folded.is_scored & folded.shows[held_out].any(0)).any():
            return None, folded
        tuned = self.round(folded, order[:-_TRIAL_FOLDS])
        before = overlaps[held_out][:, judged]
        after = tuned.overlaps(self.settings, held_out)[:, judged]
        scores = (float(mean_iou(counts.sum(0))) for counts in (before, after))
        helps = measurably_better(before, after, groups[held_out])
        return Trial(len(set(owners[held_out])), next(scores), next(scores), helps), tuned

    def finish(self, tried: Folded, untuned: np.ndarray) -> tuple[LayeredViT, Folded]:
        """Go on with all folds, and undo that if it ends below the ``untuned`` overlaps."""
        checked = copy.deepcopy(self.merged)
        final = self.round(tried, range(FOLDS))
        overlaps = final.overlaps(self.settings, np.arange(len(final.folds)))
        if mean_iou(overlaps.sum(0)) < mean_iou(untuned.sum(0)):
            return checked, tried
        return self.merged, final

    def round(self, folded: Folded, folds: Sequence[int]) -> Folded:
        """Tune on some folds, and encode all images again."""
        penalty = self.settings.penalty
        tune(self.factored, self.normalise, folded, folds, penalty, self.steps, self.rng)
        self.merged.load_state_dict(merge_factors(self.factored.state_dict()))
        return replace(folded, features=[self.merged.upper(lower) for lower in self.lowers])


def _examples(
    supports: Sequence[Support], encoder: Encoder, scale: Scale, patch: int
) -> tuple[list[Example], np.ndarray]:
    """Return the images or their tiles at the model's size, and which image each is from."""
    examples, owners = [], []
    for number, support in enumerate(with_progress(supports, "Reading", delay=2)):
        image, labels = support.image(), support.labels()
        for region in scale.regions(labels, max(_TILES // len(supports), _FEWEST_TILES)):
            pixels = resized(image[region], *encoder.prepare(image[region]).shape[2:])
            example = Example.of(pixels, labels[region], patch)
            if (example.labels != IGNORE).any():
                examples.append(example)
                owners.append(number)
        if number not in owners:
            raise ValueError(f"{support.name} labels no pixel: all are {IGNORE}, which is ignored.")
    return examples, np.array(owners)


def _likeness(folded: Folded, firsts: np.ndarray) -> np.ndarray:
    """Compare images by their deepest features, or by those of their most telling tiles."""
    vectors = [deepest(folded.features[i])[0].movedim(0, 2) for i in firsts]
    foregrounds = [F.avg_pool2d(folded.shares[i][:, 1:].sum(1), CELLS)[0] for i in firsts]
    return likeness(vectors, foregrounds)
