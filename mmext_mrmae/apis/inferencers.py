"""Features, ONNX files and pictures from a pre-trained or fine-tuned ConvMAE."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from mmengine import ConfigDict
from mmengine.dataset import default_collate
from torch import Tensor
from tqdm import tqdm

from mmext.data.reader import Reader
from mmext.inference import Inferencer, Inputs, list_inputs
from mmext.io.onnx import Normalised, export_onnx
from mmext.seeding import seeded
from mmext_mrmae.core.arch import get_arch
from mmext_mrmae.core.picture import draw_pretext
from mmext_mrmae.models.mrmae import DEFAULT_PREPROCESSOR

_MOST_ELONGATED = 32


class _ConvMAEInferencer(Inferencer):
    scope = "mmpretrain"

    def _build(self, cfg: ConfigDict, state: dict[str, Tensor]) -> tuple[Any, dict[str, Tensor]]:
        if "backbone.pos_embed" not in state:
            raise ValueError("These weights do not have our key names: run mmext convert first.")
        return super()._build(cfg, state)

    def _prepare(self, image: np.ndarray | None) -> Any:
        """Shorten a thin strip first: resizing it by its short edge could take any memory."""
        steps = [type(step).__name__ for step in self.pipeline.transforms[:2]]
        is_cropped = steps == ["ResizeEdge", "CenterCrop"]
        if image is not None and is_cropped and self.pipeline.transforms[0].edge == "short":
            height, width = shape = image.shape[:2]
            top, left = np.maximum(np.subtract(shape, _MOST_ELONGATED * min(shape)) // 2, 0)
            image = image[top : height - top, left : width - left]
        return super()._prepare(image)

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

    @torch.no_grad()
    def __call__(
        self, inputs: Inputs, batch_size: int = 32, reader: Reader | None = None
    ) -> Tensor:
        """Return (images, C) features on the CPU, in the order of ``list_inputs``.

        Args:
            reader: From ``self.reader``. If it skips files, the rows are those of its ``kept``.
        """
        images = list_inputs(inputs)
        reader = reader or self.reader(images)
        batches = self.batches(images, batch_size, reader)
        rows = [self.model.extract_feat(batch["inputs"])[-1].cpu() for batch in batches]
        reader.kept(images)  # names the bad files if there are no others
        return torch.cat(rows)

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

    @torch.no_grad()
    def __call__(
        self, inputs: Inputs, seed: int = 0, reader: Reader | None = None
    ) -> Iterator[np.ndarray | None]:
        """Yield an RGB drawing for each input: itself, visible patches, attention, restoration.

        Args:
            reader: From ``self.reader``. A file that it skips gives None.
        """
        images = list_inputs(inputs)
        reader = reader or self.reader(images)
        for image in tqdm(images, unit="image", delay=2, leave=False):
            sample = self._prepare(reader.attempt(image))
            yield None if sample is None else self._draw(sample, seed)

    def _draw(self, sample: dict[str, Any], seed: int) -> np.ndarray:
        batch = self.model.data_preprocessor(default_collate([sample]))
        with seeded(seed):
            return draw_pretext(self.model.task, self.model.backbone, batch["inputs"])
