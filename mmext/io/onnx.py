"""Exporting to ONNX, checked against PyTorch."""

import io
import json
import warnings
from collections.abc import Mapping, Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from mmext.compat import TRACING_EXPORTER
from mmext.io.writing import check_absent, new_file
from mmext.messages import StackError

FORMAT_VERSION = 1
_TOLERANCE = 1e-3


def export_onnx(
    network: nn.Module,
    inputs: Mapping[str, Tensor],
    output: str,
    path: Path,
    notes: Mapping[str, str],
    batched: bool = True,
) -> float:
    """Write ``network`` with a dynamic batch, and return its largest difference from PyTorch.

    It is traced on the first two rows of ``inputs``, and checked on the others and on one alone.
    Unless ``batched``, the file takes one row at a time.

    Raises:
        ValueError: If the outputs differ by over 0.1% of the largest. Nothing is written then.
    """
    if not (find_spec("onnx") and find_spec("onnxruntime")):
        raise StackError("Exporting needs ONNX. Run: pip install onnx onnxruntime")
    import onnx
    import onnxruntime

    check_absent(path)
    with io.BytesIO() as file, warnings.catch_warnings(), torch.no_grad():
        warnings.simplefilter("ignore")  # about sizes that become constants, which is intended
        torch.onnx.export(
            network.eval(),
            tuple(value[: 1 + batched] for value in inputs.values()),
            file,  # type: ignore[arg-type]
            input_names=list(inputs),
            output_names=[output],
            dynamic_axes={name: {0: "batch"} for name in (*inputs, output) if batched},
            opset_version=17,
            **TRACING_EXPORTER,
        )
        model = onnx.load_from_string(file.getvalue())
    onnx.helper.set_model_props(model, {"mmext_version": str(FORMAT_VERSION), **notes})
    content = model.SerializeToString()
    session = onnxruntime.InferenceSession(content, providers=["CPUExecutionProvider"])
    largest = 0.0
    for rows in (slice(2, None if batched else 3), slice(1)):
        with torch.no_grad(), torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
            expected = network(*(value[rows] for value in inputs.values())).cpu().numpy()
        (found,) = session.run(None, {k: value[rows].cpu().numpy() for k, value in inputs.items()})
        difference = float(np.abs(found - expected).max())
        if not difference <= _TOLERANCE * np.abs(expected).max():
            raise ValueError(f"ONNX Runtime differs from PyTorch by {difference:.2g}.")
        largest = max(largest, difference)
    with new_file(path) as partial:
        partial.write_bytes(content)
    return largest


def resize_notes(pipeline: Sequence[Mapping[str, Any]]) -> dict[str, str]:
    """Say how a test pipeline brings an image to the input's size.

    Libraries' filters of one name differ, by enough to change a model's output.
    """
    steps = [
        dict(backend="cv2", interpolation="bilinear") | dict(step)
        if "Resize" in step["type"]
        else dict(step)
        for step in pipeline
        if not any(word in step["type"] for word in ("Load", "Pack"))
    ]
    filters = [f"{step['backend']} {step['interpolation']}" for step in steps if "backend" in step]
    return dict(resize=", ".join(filters), preprocessing=json.dumps(steps))


class Normalised(nn.Module):
    """Puts a data preprocessor's normalisation ahead of a model."""

    def __init__(self, model: nn.Module, preprocessor: Any) -> None:
        super().__init__()
        self.model, self.preprocessor = model, preprocessor

    def forward(self, images: Tensor) -> Tensor:
        """``images`` are (N, 3, H, W) RGB from 0 to 255."""
        return self.model(self.normalise(images))

    def normalise(self, images: Tensor) -> Tensor:
        return (images - self.preprocessor.mean) / self.preprocessor.std
