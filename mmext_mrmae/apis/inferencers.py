"""Features, ONNX files and pictures from a pre-trained or fine-tuned ConvMAE."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from mmengine import ConfigDict
from torch import Tensor

from mmext.inference import Inferencer, Pictures, list_pictures
from mmext.onnx import Normalised, export_onnx
from mmext.seeding import seeded
from mmext_mrmae.core.arch import get_arch
from mmext_mrmae.core.picture import draw_pretext
from mmext_mrmae.models.mrmae import DEFAULT_PREPROCESSOR


class _ConvMAEInferencer(Inferencer):
    scope = "mmpretrain"

    def _build(self, cfg: ConfigDict, state: dict[str, Tensor]) -> tuple[Any, dict[str, Tensor]]:
        if "backbone.pos_embed" not in state:
            raise ValueError("These weights do not have our key names: run mmext convert first.")
        return super()._build(cfg, state)

    def _transforms(self) -> list[Any]:
        if self.settings.pipeline:
            return super()._transforms()
        side = self.settings.model.backbone.get("img_size", 224)
        return [
            dict(type="ResizeEdge", scale=int(np.max(side))),
            dict(type="CenterCrop", crop_size=side if isinstance(side, int) else tuple(side[::-1])),
            dict(type="PackInputs"),
        ]


class FeatureInferencer(_ConvMAEInferencer):
    """Pooled features of an MR-MAE or of a classifier. No teacher is loaded."""

    model_types = ("MRMAE", "ImageClassifier")

    def __call__(self, inputs: Pictures, batch_size: int = 32) -> Tensor:
        """Return (pictures, C) features on the CPU, in the order of ``list_pictures``."""
        batches = self.batches(list_pictures(inputs), batch_size)
        return torch.cat([self.model.extract_feat(batch["inputs"])[-1].cpu() for batch in batches])

    def export(self, path: Path) -> float:
        """Write the classifier as ONNX: ``images`` to ``probabilities``."""
        if not self.model.with_head:
            raise ValueError("A pre-training checkpoint has no classifier: fine-tune it first.")
        inputs = dict(images=self.random_images())
        notes = dict(classes=json.dumps(self.classes))
        return export_onnx(
            Normalised(self.model, softmax=True), inputs, "probabilities", path, notes
        )

    def _build(self, cfg: ConfigDict, state: dict[str, Tensor]) -> tuple[Any, dict[str, Tensor]]:
        if cfg.type != "MRMAE":
            return super()._build(cfg, state)
        width = get_arch(cfg.backbone.get("arch", "base")).widths[-1]
        pooled = ConfigDict(
            type="ImageClassifier",
            data_preprocessor={**DEFAULT_PREPROCESSOR, **cfg.get("data_preprocessor", {})},
            backbone=cfg.backbone,
            neck=dict(type="MeanNormNeck", in_channels=width, affine=False),
        )
        return super()._build(pooled, {k: v for k, v in state.items() if k.startswith("backbone.")})


class ReconstructionInferencer(_ConvMAEInferencer):
    """Draws what a pre-trained MR-MAE sees and restores."""

    model_types = ("MRMAE",)

    def __call__(self, inputs: Pictures, seed: int = 0) -> Iterator[np.ndarray]:
        """Yield an RGB picture for each input: itself, visible patches, attention, restoration."""
        for batch in self.batches(list_pictures(inputs), 1):
            with seeded(seed):
                picture = draw_pretext(self.model.task, self.model.backbone, batch["inputs"])
            yield picture
