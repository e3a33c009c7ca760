"""The fitted model, which segments its own classes with no supports."""

from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from mmext.kernels import fast_linears
from mmext_svf.core.drawing import THRESHOLD, Refiner, Scores, Segmentation, Survey, draw
from mmext_svf.core.edges import follow_colours
from mmext_svf.core.features import Encoder, call
from mmext_svf.core.fitting.head import Head, as_scores
from mmext_svf.core.fitting.network import LayeredViT
from mmext_svf.core.fitting.presence import NEVER
from mmext_svf.core.fitting.scale import Scale

FORMAT_VERSION = 1


class FittedSegmentor(nn.Module):
    """A ViT and its head.

    Args:
        size: An image is resized to the area of a square with this side.
        shape: The height and width that this gave most of the labelled images.
        scale: The fields of ``Scale``.
        follows_colours: Whether refining the edges by colour helped in cross-validation.
    """

    def __init__(
        self,
        backbone: LayeredViT,
        head: Head,
        size: int,
        shape: Sequence[int],
        scale: dict[str, Any],
        follows_colours: bool,
    ) -> None:
        super().__init__()
        self.backbone, self.head = backbone, head
        self.size, self.shape = int(size), tuple(shape)
        self.scale, self.follows_colours = Scale(**scale), follows_colours

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """Return the fields of ``Scores`` for a batch of normalised images."""
        return self.head(self.backbone(images))

    def config(self) -> dict[str, Any]:
        """Return the section from which an inferencer builds this model again."""
        return dict(
            type="FittedSegmentor",
            version=FORMAT_VERSION,
            data_preprocessor=dict(type="EpisodePreprocessor"),
            backbone=dict(type="LayeredViT", name=self.backbone.name),
            size=self.size,
            shape=self.shape,
            scale=asdict(self.scale),
            follows_colours=self.follows_colours,
        )


def refiner(follows_colours: bool) -> Refiner:
    return follow_colours if follows_colours else lambda probabilities, _: probabilities


@dataclass(frozen=True)
class FittedPredictor:
    """Takes (H, W, 3) 8-bit BGR arrays of any size. It has no state, so threads may share it.

    Attributes:
        normalise: Turns (N, 3, H, W) 8-bit BGR into the model's input, on its device.
        run: Calls a function with its arguments, perhaps in mixed precision.
    """

    model: FittedSegmentor
    normalise: Callable[[Tensor], Tensor]
    refine: Refiner
    run: Callable[..., Tensor] = call

    def __call__(self, image: np.ndarray) -> np.ndarray:
        """Return 0 for background, and the classes from 1."""
        return self.segment(image).labels

    def segment(self, image: np.ndarray, threshold: float = THRESHOLD) -> Segmentation:
        (survey,) = self.survey([image])
        return draw(image, survey, threshold, self.refine)

    def survey(
        self, images: Sequence[np.ndarray], classes: object = None, tile: float | None = None
    ) -> list[Survey]:
        """Score images for ``draw``.

        Args:
            classes: Unused, since the model has its own.
            tile: The side of the tiles; 0 is for none. Default: by the labelled images.
        """
        surveys, scale = [], self.model.scale
        for image, whole in zip(images, self._score(images), strict=True):
            found = (whole.logits[whole.presence > 0] > 0).any(0).numpy()
            side = scale.tile_for(image.shape, found) if tile is None else tile
            survey = Survey.of(image, whole, self._score, side)
            if survey.tiles and scale.share is None:  # it has learnt nothing about a whole image
                unseen = replace(whole, presence=torch.full_like(whole.presence, NEVER))
                survey = replace(survey, whole=unseen)
            surveys.append(survey)
        return surveys

    @torch.no_grad()
    def _score(self, images: Sequence[np.ndarray]) -> list[Scores]:
        model, scores = self.model, []
        encoder = Encoder(model.backbone, self.normalise, model.size)
        for inputs in map(encoder.prepare, images):
            with fast_linears(inputs):
                features = self.run(model.backbone, inputs)
            scores.append(as_scores(model.head(features)))
        return scores
