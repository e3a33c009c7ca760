"""Label maps of whole images by a trained few-shot model, from the supports of several classes."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from mmext_svf.core.canvas import Canvas, Sample, as_sample
from mmext_svf.core.drawing import THRESHOLD, Scores, Segmentation, Survey
from mmext_svf.core.features import call
from mmext_svf.core.heads import Supports
from mmext_svf.core.labelling import label_map
from mmext_svf.core.matching import resize
from mmext_svf.core.ridge import RidgeHead
from mmext_svf.core.segmentor import Segmentor

Encoded = tuple[Supports, Tensor]
"""A class's supports, and its label among the base learner's."""

_CELL = 8  # pixels; no head's logits are finer


class EmptyMask(ValueError):
    """The mask of the support at ``position`` has no foreground at the model's size."""

    def __init__(self, position: int) -> None:
        super().__init__(f"Mask {position} marks nothing, or too little to see.")
        self.position = position


@dataclass(frozen=True)
class Predictor:
    """Takes (H, W, 3) 8-bit BGR arrays of any size. It has no state, so threads may share it.

    Attributes:
        model: In eval mode.
        normalise: Turns (N, 3, H, W) 8-bit BGR into the model's input, on its device.
        run: Calls a function with its arguments, perhaps in mixed precision.
    """

    model: Segmentor
    canvas: Canvas
    normalise: Callable[[Tensor], Tensor]
    run: Callable[..., Any] = call

    @torch.no_grad()
    def encode(
        self, examples: Iterable[tuple[np.ndarray, np.ndarray]], base_label: int = 0
    ) -> Encoded:
        """Summarise one class, for any number of queries.

        Args:
            examples: Pairs of an image and its (H, W) 8-bit mask, in which 1 is foreground.
            base_label: The class's number among BAM's base classes, if it is one.
        """
        samples = [self.canvas.fit(as_sample(image, mask)) for image, mask in examples]
        masks = np.stack([sample["gt_seg_map"] for sample in samples])
        if not (marks := (masks == 1).any((1, 2))).all():
            raise EmptyMask(int(marks.argmin()))
        images = self._tensor(samples)
        supports = self.model.encode_supports(images[None], torch.tensor(masks[None]).to(images))
        return supports, torch.tensor([base_label], device=images.device)

    def __call__(self, image: np.ndarray, classes: Sequence[Encoded]) -> np.ndarray:
        """Return 0 for background, and from 1 the surest of the ``classes`` that claim a pixel."""
        return self.segment(image, classes).labels

    def segment(
        self, image: np.ndarray, classes: Sequence[Encoded], threshold: float = THRESHOLD
    ) -> Segmentation:
        """Label the pixels as in testing. A class's presence is its surest pixel's probability."""
        logits = self._logits(image, classes)
        # The ridge's cut follows each class's best score, so its margins do not compare.
        by_margin = not isinstance(self.model.decode_head, RidgeHead)
        labels = label_map(logits, image.shape[:2], by_margin)
        presence = _scores(logits).presence.sigmoid().numpy()
        for label in np.flatnonzero(presence < threshold) + 1:
            labels[labels == label] = 0
        return Segmentation(labels, presence)

    def survey(
        self, images: Sequence[np.ndarray], classes: Sequence[Encoded], tile: float | None = None
    ) -> list[Survey]:
        """Score images for ``draw``, also in tiles if ``tile`` gives their side."""

        def scorer(parts: Sequence[np.ndarray]) -> list[Scores]:
            return [_scores(self._logits(part, classes)) for part in parts]

        return [Survey.of(image, scorer([image])[0], scorer, tile) for image in images]

    @torch.no_grad()
    def _logits(self, image: np.ndarray, classes: Sequence[Encoded]) -> list[Tensor]:
        """Return each class's (2, h, w) background and foreground, without the padding."""
        fitted = self.canvas.fit(as_sample(image, np.zeros(image.shape[:2], np.uint8)))
        features, base = self.run(self.model.encode_query, self._tensor([fitted]))
        rows, columns = fitted["content_shape"]
        logits = []
        for supports, own in classes:
            coarse = self.model.segment(features, base, supports, own).logits.float()
            logits.append(resize(coarse, self.canvas.size)[0, :, :rows, :columns])
        return logits

    def _tensor(self, samples: Sequence[Sample]) -> Tensor:
        images = torch.from_numpy(np.stack([sample["img"] for sample in samples]))
        return self.normalise(images.permute(0, 3, 1, 2))


def _scores(logits: Sequence[Tensor]) -> Scores:
    margins = torch.stack([foreground - background for background, foreground in logits])
    rows, columns = (-(-side // _CELL) for side in margins.shape[1:])
    pooled = F.adaptive_avg_pool2d(margins.cpu(), (rows, columns))
    return Scores(pooled, margins.amax((1, 2)).cpu())
