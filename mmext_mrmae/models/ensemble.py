"""An ensemble of separately trained classifiers."""

import copy
from collections.abc import Sequence
from typing import Any

import torch
from mmpretrain.models import ImageClassifier
from mmpretrain.registry import MODELS
from mmpretrain.structures import DataSample
from torch import Tensor

from mmext.io.weights import load_weights, read_weights
from mmext_mrmae.core.frozen import Frozen


@MODELS.register_module()
class EnsembleClassifier(ImageClassifier):
    """An ``ImageClassifier`` that averages its class probabilities with those of others.

    Its own weights are trained, saved and loaded as usual.

    Args:
        partners: Checkpoints or work directories of classifiers with the same architecture and
            classes. They stay frozen and out of this model's checkpoints.
    """

    def __init__(self, partners: str | Sequence[str], **classifier: Any) -> None:
        super().__init__(**copy.deepcopy(classifier))
        self._partner_paths = [partners] if isinstance(partners, str) else list(partners)
        self._partners_loaded = False
        self.partners = Frozen(
            ImageClassifier(**copy.deepcopy(classifier)) for _ in self._partner_paths
        )

    def init_weights(self) -> None:
        self._load_partners()
        super().init_weights()

    def predict(
        self, inputs: Tensor, data_samples: list[DataSample] | None = None
    ) -> list[DataSample]:
        self._load_partners()  # testing skips init_weights
        logits = torch.stack([model(inputs, mode="tensor") for model in (self, *self.partners)])
        scores = logits.float().softmax(dim=-1).mean(dim=0)
        data_samples = data_samples or [DataSample() for _ in scores]
        for sample, score in zip(data_samples, scores, strict=True):
            sample.set_pred_score(score).set_pred_label(score.argmax(dim=0, keepdim=True))
        return data_samples

    def _load_partners(self) -> None:
        if not self._partners_loaded:
            for partner, path in zip(self.partners, self._partner_paths, strict=True):
                load_weights(partner, read_weights(path), path)
            self._partners_loaded = True
