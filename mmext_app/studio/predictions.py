"""What one state of the labels says about the images, by the stages of ``mmext segment``."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from mmext_app.studio.library import Entry, Library
from mmext_app.studio.project import Labels
from mmext_svf.core.concepts import Example, moments_of, presence_of, score
from mmext_svf.core.drawing import Scores, Segmentation, Survey, draw
from mmext_svf.core.matcher import Learned, Matcher
from mmext_svf.core.supports import Support
from mmext_svf.core.tiles import cut


@dataclass(frozen=True)
class _KeepingMatcher(Matcher):
    """Reads a support once, and keeps what it says for as long as the support is in use."""

    kept: dict[Support, dict[Any, Any]] = field(default_factory=dict)

    def examples(self, support: Support, count: int, tile: float) -> list[tuple[int, Example]]:
        examples = partial(super().examples, support, count, tile)
        return self._once(support, tile, lambda: _with_moments(examples()))

    def sizes(self, support: Support) -> dict[int, tuple[float, float, float]]:
        return self._once(support, "sizes", partial(super().sizes, support))

    def _once(self, support: Support, key: Any, compute: Callable[[], Any]) -> Any:
        own = self.kept.setdefault(support, {})
        if key not in own:
            own[key] = compute()
        return own[key]


class Learner:
    """Learns the classes again after each edit. One thread may use it at a time.

    Args:
        tile: See ``Matcher.learn``.
    """

    def __init__(self, library: Library, matcher: Matcher, tile: int | None = None) -> None:
        self._library, self._tile = library, tile
        self._matcher = _KeepingMatcher(**vars(matcher))
        self._supports: dict[tuple[Any, ...], Support] = {}

    def __call__(self, labels: Labels) -> "Predictions":
        classes, earlier, kept = labels.shown, self._supports, self._matcher.kept
        basis = classes, self._library.reader.rendering
        # In the order of the saved file, on which the result depends a little.
        self._supports = {
            (name, label, basis): earlier.get((name, label, basis))
            or Support(partial(self._library.read, name), partial(label.painted, classes), name)
            for name, label in sorted(labels.images.items())
        }
        supports = list(self._supports.values())
        for support in kept.keys() - set(supports):
            del kept[support]
        learned = self._matcher.learn(supports, len(classes), self._tile) if classes else []
        return Predictions(labels, learned, self._library, self._matcher, self._tile)


class Predictions:
    """Threads may share it. Its label maps number the classes as ``labels.classes`` does.

    Attributes:
        presence: For each image that has been scored, that of each class in ``labels.shown``.
    """

    def __init__(
        self,
        labels: Labels,
        learned: list[Learned],
        library: Library,
        matcher: Matcher,
        tile: int | None,
    ) -> None:
        self.labels, self.learned = labels, learned
        self.presence: dict[str, np.ndarray] = {}
        self._library, self._matcher, self._tile = library, matcher, tile
        self._concepts = [each.concept for each in learned]
        self._values = np.array([0, *(labels.classes.index(n) + 1 for n in labels.shown)], np.uint8)
        self._tiled: dict[str, Survey] = {}

    def score_quickly(self, name: str) -> bool:
        """Fill in an image's presence if that needs no decoding, and say whether it did."""
        entry = self._library.known(name)
        if (features := self._whole(entry) if entry else None) is not None:
            self.presence[name] = presence_of(features, self._concepts).sigmoid().numpy()
        return features is not None

    def score(self, name: str) -> None:
        """Fill in an image's presence, computing what features are missing."""
        entry = self._library.entry(name)
        (survey,) = self._matcher.survey([self._library.read(name)], self.learned, self._tile)
        if self._is_large(entry):
            self._tiled[entry.key] = survey
        self.presence[name] = survey.presence.sigmoid().numpy()

    def segment(self, image: np.ndarray, threshold: float) -> Segmentation:
        """Return the result of ``mmext segment``."""
        (survey,) = self._matcher.survey([image], self.learned, self._tile)
        return self._drawn(image, survey, threshold)

    def preview(self, entry: Entry, threshold: float) -> Segmentation | None:
        """Return the result on the thumbnail, or None while the image waits for ``score``."""
        if (features := self._whole(entry)) is not None:
            survey = Survey(score(features, self._concepts))
        elif entry.key in self._tiled:
            survey = _as_whole(self._tiled[entry.key], entry.shape, threshold)
        else:
            return None
        return self._drawn(entry.thumbnail, survey, threshold)

    def _drawn(self, image: np.ndarray, survey: Survey, threshold: float) -> Segmentation:
        result = draw(image, survey, threshold, self._matcher.refine)
        return Segmentation(self._values[result.labels], result.presence)

    def _is_large(self, entry: Entry) -> bool:
        side = min(each.tile for each in self.learned) if self._tile is None else self._tile
        return len(cut(entry.shape, side)) > 1

    def _whole(self, entry: Entry) -> Tensor | None:
        """Return an image's features if they are there, and it needs no tiles besides."""
        features = None if self._is_large(entry) else self._library.features(entry)
        return None if features is None else features.to(self._concepts[0].weight)


def _with_moments(examples: list[tuple[int, Example]]) -> list[tuple[int, Example]]:
    """A label leaves no pixel unknown, so all classes of one image or tile share their moments."""
    views = {id(example.features): example for _, example in examples}
    moments = {view: moments_of(example) for view, example in views.items()}
    return [(label, replace(e, moments=moments[id(e.features)])) for label, e in examples]


def _as_whole(survey: Survey, shape: tuple[int, ...], threshold: float) -> Survey:
    """Join the tiles, whose places are in pixels, so that the result can be drawn at any size."""
    classes, least = torch.arange(len(survey.presence)), float(torch.tensor(threshold).logit())
    planes = survey.probabilities(classes, shape, least)
    logits = (planes / (1 - planes.sum(0)).clamp_min(1e-6)).clamp_min(1e-6).log()
    return Survey(Scores(logits, survey.presence))
