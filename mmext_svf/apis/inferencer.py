"""Segmenting new classes from a few examples, with a trained few-shot model or with none."""

import warnings
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from mmseg.structures import SegDataSample
from torch import Tensor, nn
from tqdm import tqdm

from mmext.data.images import read_image
from mmext.data.masks import IGNORE, read_binary_mask
from mmext.inference import Inferencer, Pictures, list_pictures
from mmext.io.checkpoints import StrPath
from mmext.messages import name_some
from mmext.onnx import export_onnx
from mmext.shipped import CONFIGS
from mmext_svf.core.heads import Supports
from mmext_svf.core.layers import Factored
from mmext_svf.core.matching import AveragePool, resize
from mmext_svf.core.ridge import RidgeHead
from mmext_svf.core.svf import merge_svf
from mmext_svf.datasets.transforms import as_sample

TRAINING_FREE = CONFIGS / "svf/own/ridge_dinov2-s_own.py"
Examples = Sequence[tuple[StrPath, StrPath]]
"""Pictures of one class, each with its binary mask."""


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

    def __call__(self, queries: Pictures, supports: Mapping[str, Examples]) -> Iterator[np.ndarray]:
        """Return an iterator of label maps at original size, in the order of ``list_pictures``.

        0 is background, and the classes count from 1 in the order of ``supports``. Where several
        claim a pixel, the surest has it. Each support and each query is encoded once.
        """
        if not 0 < len(supports) < IGNORE or not all(supports.values()):
            raise ValueError(f"Give 1 to {IGNORE - 1} classes, each with a picture and its mask.")
        known = list(self.classes or ())
        if self.model.base_learner is not None and not set(supports) <= set(known):
            warnings.warn(
                f"BAM counts its base classes as background: {name_some(known[1:])}. To segment "
                "one of them, give the supports its name.",
                stacklevel=2,
            )
        encoded = [
            (self._encode(examples), torch.tensor([known.index(name) if name in known else 0]))
            for name, examples in supports.items()
        ]
        paths = tqdm(list_pictures(queries), unit="picture", delay=2, leave=False)
        return (self._segment(path, encoded) for path in paths)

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

    def _encode(self, examples: Examples) -> Supports:
        samples = []
        for picture, path in examples:
            mask = read_binary_mask(str(path), str(picture))
            samples.append(self.pipeline(as_sample(read_image(picture), mask)))
            if not (samples[-1]["gt_seg_map"] == 1).any():
                raise ValueError(f"{path} marks nothing, or too little to see at the model's size.")
        masks = torch.from_numpy(np.stack([sample["gt_seg_map"] for sample in samples]))
        return self.model.encode_supports(self._tensor(samples)[None], masks[None].to(self.device))

    def _segment(self, path: Path, classes: Sequence[tuple[Supports, Tensor]]) -> np.ndarray:
        image = read_image(path)
        fitted = self.pipeline(as_sample(image, np.zeros(image.shape[:2], np.uint8)))
        meta = {key: fitted[key] for key in ("ori_shape", "content_shape")}
        features = self.model.encode_query(self._tensor([fitted]))
        surest = torch.zeros(image.shape[:2], device=self.device)
        labels = torch.zeros_like(surest, dtype=torch.uint8)
        for label, (supports, own) in enumerate(classes, 1):
            prediction = self.model.segment(*features, supports, own.to(self.device))
            (sample,) = self.model.to_samples(
                prediction, fitted["img_shape"], [SegDataSample(metainfo=meta)]
            )
            margin = sample.seg_logits.data.diff(dim=0)[0]
            # The ridge's cut follows each class's best score, so its margins do not compare.
            is_ridge = isinstance(self.model.decode_head, RidgeHead)
            sureness = sample.seg_logits.data[1] if is_ridge else margin
            labels = torch.where(sureness > surest, label * (margin > 0).byte(), labels)
            surest = surest.maximum(sureness)
        return labels.cpu().numpy()


class _Episode(nn.Module):
    """The segmentor on RGB from 0 to 255."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model: Any = model

    def forward(self, query: Tensor, supports: Tensor, masks: Tensor) -> Tensor:
        mean, std = self.model.data_preprocessor.mean, self.model.data_preprocessor.std
        pictures = dict(query=(query - mean) / std, supports=(supports - mean) / std)
        return self.model(dict(pictures, support_masks=masks))
