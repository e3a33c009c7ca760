"""Segmenting new classes from a few examples, with a trained few-shot model or with none."""

import warnings
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn
from tqdm import tqdm

from mmext.data.images import Source, is_path
from mmext.data.masks import IGNORE, read_binary_mask
from mmext.data.reader import Reader
from mmext.inference import Inferencer, Inputs, list_inputs
from mmext.io.checkpoints import StrPath
from mmext.io.onnx import export_onnx
from mmext.io.shipped import CONFIGS
from mmext.messages import name_some
from mmext_svf.core.canvas import as_sample
from mmext_svf.core.heads import Supports
from mmext_svf.core.labelling import label_map
from mmext_svf.core.layers import Factored
from mmext_svf.core.matching import AveragePool, resize
from mmext_svf.core.ridge import RidgeHead
from mmext_svf.core.svf import merge_svf

TRAINING_FREE = CONFIGS / "svf/own/ridge_dinov2-s_own.py"
Examples = Sequence[tuple[Source, Source]]
"""Images of one class, each with its mask: a binary one, or a label map that has the class."""


class FewShotInferencer(Inferencer):
    """Without ``weights`` and ``config`` it matches frozen DINOv2 features, with no training."""

    scope = "mmseg"
    model_types = ("FewShotSegmentor",)

    def __init__(
        self,
        weights: StrPath | None = None,
        config: StrPath | None = None,
        device: str | None = None,
        overrides: Mapping[str, Any] | None = None,
    ) -> None:
        super().__init__(weights, config or (None if weights else TRAINING_FREE), device, overrides)
        if any(isinstance(layer, Factored) for layer in self.model.modules()):
            merge_svf(self.model.backbone).requires_grad_(False)

    @torch.no_grad()
    def __call__(
        self, queries: Inputs, supports: Mapping[str, Examples], reader: Reader | None = None
    ) -> Iterator[np.ndarray | None]:
        """Return an iterator of label maps at original size, in the order of ``list_inputs``.

        0 is background, and the classes count from 1 in the order of ``supports``. Where several
        claim a pixel, the surest has it. Each support and each query is encoded once.

        Args:
            reader: From ``self.reader``, for the supports and the queries. A query that it skips
                gives None. Supports are never skipped.
        """
        if not 0 < len(supports) < IGNORE or not all(supports.values()):
            raise ValueError(f"Give 1 to {IGNORE - 1} classes, each with an image and its mask.")
        known = list(self.classes or ())
        if self.model.base_learner is not None and not set(supports) <= set(known):
            warnings.warn(
                f"BAM counts its base classes as background: {name_some(known[1:])}. To segment "
                "one of them, give the supports its name.",
                stacklevel=2,
            )
        images = list_inputs(queries)
        reader = reader or self.reader([*images, *support_images(supports)])
        encoded = [
            (
                self._encode(name, examples, reader),
                torch.tensor([known.index(name) if name in known else 0], device=self.device),
            )
            for name, examples in supports.items()
        ]
        progress = tqdm(images, unit="image", delay=2, leave=False)
        return (self._segment(image, encoded, reader) for image in progress)

    def export(self, path: Path, shots: int | None = None) -> float:
        """Write the segmentor as ONNX: ``query``, ``supports`` and ``support_masks`` to ``logits``.

        Args:
            shots: Default: the head's, or 1.
        """
        if isinstance(self.model.decode_head, RidgeHead):
            raise ValueError("RidgeHead cannot be exported: ONNX has no linear solver.")
        shots = shots or getattr(self.model.decode_head, "shots", 1)
        for parent in self.model.modules():
            for name, child in parent.named_children():
                if isinstance(child, nn.AdaptiveAvgPool2d):
                    setattr(parent, name, AveragePool(child.output_size))
        size = self.pipeline.transforms[-1].size
        pictures = 255 * torch.rand(5, 1 + shots, 3, *size, device=self.device)
        masks = (torch.rand(5, shots, 4, 4, device=self.device) > 0.5).float()
        inputs = dict(
            query=pictures[:, 0],
            supports=pictures[:, 1:],
            support_masks=resize(masks, size).round(),
        )
        return export_onnx(_Episode(self.model), inputs, "logits", path, {})

    def _transforms(self) -> list[Any]:
        """The papers' test protocol misaligns masks, which only a benchmark should copy."""
        sizes = [step["size"] for step in super()._transforms() if step["type"] == "FitToCanvas"]
        if not sizes:
            raise ValueError("The config's test pipeline has no FitToCanvas.")
        return [dict(type="FitToCanvas", size=sizes[0])]

    def _tensor(self, samples: Sequence[dict[str, Any]]) -> Tensor:
        pictures = torch.from_numpy(np.stack([sample["img"] for sample in samples]))
        return self.model.data_preprocessor.normalise(pictures.permute(0, 3, 1, 2))

    def _encode(self, name: str, examples: Examples, reader: Reader) -> Supports:
        samples = [self._support(name, image, mask, reader) for image, mask in examples]
        masks = torch.from_numpy(np.stack([sample["gt_seg_map"] for sample in samples]))
        return self.model.encode_supports(self._tensor(samples)[None], masks[None].to(self.device))

    def _support(self, name: str, image: Source, mask: Source, reader: Reader) -> dict[str, Any]:
        pixels = reader.read(image)
        # Only these can be stored turned, with a mask that is too.
        fitted_to = image if is_path(image) or isinstance(image, Image.Image) else pixels
        sample = self.pipeline(as_sample(pixels, read_binary_mask(mask, fitted_to, str(name))))
        if not (sample["gt_seg_map"] == 1).any():
            source = mask if is_path(mask) else f"A mask of '{name}'"
            raise ValueError(f"{source} marks nothing, or too little to see at the model's size.")
        return sample

    @torch.no_grad()
    def _segment(
        self, query: Source, classes: Sequence[tuple[Supports, Tensor]], reader: Reader
    ) -> np.ndarray | None:
        if (image := reader.attempt(query)) is None:
            return None
        fitted = self.pipeline(as_sample(image, np.zeros(image.shape[:2], np.uint8)))
        features = self.model.encode_query(self._tensor([fitted]))
        rows, columns = fitted["content_shape"]
        logits = []
        for supports, own in classes:
            coarse = self.model.segment(*features, supports, own).logits.float()
            logits.append(resize(coarse, fitted["img_shape"])[0, :, :rows, :columns])
        # The ridge's cut follows each class's best score, so its margins do not compare.
        by_margin = not isinstance(self.model.decode_head, RidgeHead)
        return label_map(logits, fitted["ori_shape"], by_margin)


def support_images(supports: Mapping[str, Examples]) -> list[Source]:
    return [image for examples in supports.values() for image, _ in examples]


class _Episode(nn.Module):
    """The segmentor on RGB from 0 to 255."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model: Any = model

    def forward(self, query: Tensor, supports: Tensor, masks: Tensor) -> Tensor:
        mean, std = self.model.data_preprocessor.mean, self.model.data_preprocessor.std
        pictures = dict(query=(query - mean) / std, supports=(supports - mean) / std)
        return self.model(dict(pictures, support_masks=masks))
