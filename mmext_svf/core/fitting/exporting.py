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
from mmext_svf.core.fitting.presence import NEVER, logits_and_presence


def export_fitted(
    model: FittedSegmentor, preprocessor: Any, classes: Sequence[str], path: Path
) -> float:
    """Write ``images`` to ``logits``, at the size of most labelled images; see ``export_onnx``."""
    images = 255 * torch.rand(5, 3, *model.shape, device=model.head.device)
    notes = dict(resize="cv2 area", classes=json.dumps(list(classes)))
    if model.scale.share is None:
        notes["tile"] = str(round(model.scale.side))
    return export_onnx(_Logits(model, preprocessor), dict(images=images), "logits", path, notes)


class _Logits(Normalised):
    """(N, 1 + K, H, W), background first. A class that is probably absent wins no pixel."""

    def forward(self, images: Tensor) -> Tensor:
        model: Any = self.model
        logits, presence = logits_and_presence(super().forward(images), model.calibration)
        logits = logits.masked_fill((presence < 0)[..., None, None], NEVER)
        logits = torch.cat([torch.zeros_like(logits[:, :1]), logits], 1)
        return F.interpolate(logits, images.shape[2:], mode="bilinear")
