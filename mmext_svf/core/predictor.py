"""Label maps of whole images, from the supports of several classes."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from mmext_svf.core.canvas import Canvas, Sample, as_sample
from mmext_svf.core.heads import Supports
from mmext_svf.core.labelling import label_map
from mmext_svf.core.matching import resize
from mmext_svf.core.ridge import RidgeHead
from mmext_svf.core.segmentor import Segmentor

Encoded = tuple[Supports, Tensor]
"""A class's supports, and its label among the base learner's."""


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
    """

    model: Segmentor
    canvas: Canvas
    normalise: Callable[[Tensor], Tensor]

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

    @torch.no_grad()
    def __call__(self, image: np.ndarray, classes: Sequence[Encoded]) -> np.ndarray:
        """Return 0 for background, and from 1 the surest of the ``classes`` that claim a pixel."""
        fitted = self.canvas.fit(as_sample(image, np.zeros(image.shape[:2], np.uint8)))
        features = self.model.encode_query(self._tensor([fitted]))
        rows, columns = fitted["content_shape"]
        logits = []
        for supports, own in classes:
            coarse = self.model.segment(*features, supports, own).logits.float()
            logits.append(resize(coarse, self.canvas.size)[0, :, :rows, :columns])
        # The ridge's cut follows each class's best score, so its margins do not compare.
        by_margin = not isinstance(self.model.decode_head, RidgeHead)
        return label_map(logits, image.shape[:2], by_margin)

    def _tensor(self, samples: Sequence[Sample]) -> Tensor:
        images = torch.from_numpy(np.stack([sample["img"] for sample in samples]))
        return self.normalise(images.permute(0, 3, 1, 2))
