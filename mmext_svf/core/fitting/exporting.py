"""A fitted model as ONNX."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from mmext.io.onnx import Normalised, export_onnx
from mmext_svf.core.fitting.model import FittedSegmentor
from mmext_svf.core.fitting.presence import gated


def export_fitted(
    model: FittedSegmentor, preprocessor: Any, classes: Sequence[str], path: Path
) -> float:
    """Write ``images`` to ``logits``, at the size of most labelled images; see ``export_onnx``."""
    images = 255 * torch.rand(5, 3, *model.shape, device=model.head.ridge.device)
    notes = dict(resize="cv2 area", classes=json.dumps(list(classes)))
    if model.scale.share is None:
        notes["tile"] = str(round(model.scale.side))
    network, batched = _Logits(model, preprocessor), not model.head.concepts
    return export_onnx(network, dict(images=images), "logits", path, notes, batched)


class _Logits(Normalised):
    """(N, 1 + K, H, W), background first."""

    def forward(self, images: Tensor) -> Tensor:
        logits = gated(*self.model(self.normalise(images)))
        return F.interpolate(logits, images.shape[2:], mode="bilinear")
