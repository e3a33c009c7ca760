"""Features, ONNX files and reconstructions from a pre-trained or fine-tuned ConvMAE."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from mmext.backbones.embedding import embedding_backbone
from mmext.data.reader import Reader
from mmext.inference import Builder, Inferencer, Inputs, Replica, list_inputs, with_gaps
from mmext.inference.devices import DeviceNames
from mmext.inference.preprocessing import CenterCrop, Normaliser, Pack, ResizeEdge
from mmext.io.onnx import Normalised, export_onnx, resize_notes
from mmext.io.stored_settings import as_config
from mmext_mrmae import BACKBONES
from mmext_mrmae.core.classifier import DEFAULT_PREPROCESSOR, Classifier, LinearHead, MeanNormNeck
from mmext_mrmae.core.clip_teacher import ClipTeacher
from mmext_mrmae.core.drawing import draw_panels, pretext_panels
from mmext_mrmae.core.masking import Mask, selection_scores
from mmext_mrmae.core.pretext import PretextOutput, PretextTask
from mmext_mrmae.core.timm_teacher import TimmTeacher

_MOST_ELONGATED = 32
_PLAIN_TYPES = dict(
    BACKBONES,
    CenterCrop=CenterCrop,
    ClsDataPreprocessor=Normaliser,
    ImageClassifier=Classifier,
    LinearClsHead=LinearHead,
    MeanNormNeck=MeanNormNeck,
    PackInputs=Pack,
    ResizeEdge=ResizeEdge,
    # A head's loss is never built.
    CrossEntropyLoss=nn.CrossEntropyLoss,
    LabelSmoothLoss=nn.CrossEntropyLoss,
)
_PRETEXT_TYPES = dict(
    _PLAIN_TYPES, ClipTeacher=ClipTeacher, MRMAE=PretextTask, TimmTeacher=TimmTeacher
)


class _ConvMAEInferencer(Inferencer):
    plugin = "mmext_mrmae.plugin"
    scope = "mmpretrain"

    def _model(self) -> dict[str, Any]:
        model = super()._model()
        usual = DEFAULT_PREPROCESSOR if model["type"] == "MRMAE" else {}
        own = {"type": "ClsDataPreprocessor", **usual, **(model.get("data_preprocessor") or {})}
        for key in ("num_classes", "to_onehot"):  # they only shape labels
            own.pop(key, None)
        return dict(model, data_preprocessor=own)

    def _prepare(self, image: np.ndarray) -> Any:
        """Shorten a thin strip first: resizing it by its short edge could take any memory."""
        steps = [type(step).__name__ for step in self.pipeline[:2]]
        is_cropped = steps == ["ResizeEdge", "CenterCrop"]
        if is_cropped and self.pipeline[0].edge == "short":
            height, width = shape = image.shape[:2]
            top, left = np.maximum(np.subtract(shape, _MOST_ELONGATED * min(shape)) // 2, 0)
            image = image[top : height - top, left : width - left]
        return super()._prepare(image)

    def _transforms(self) -> list[Any]:
        if self.settings["pipeline"]:
            return super()._transforms()
        side = self.settings["model"]["backbone"].get("img_size", 224)
        return [
            dict(type="ResizeEdge", scale=int(np.max(side))),
            dict(type="CenterCrop", crop_size=side if isinstance(side, int) else tuple(side[::-1])),
            dict(type="PackInputs"),
        ]


class FeatureInferencer(_ConvMAEInferencer):
    """Pooled features of an MR-MAE or of a classifier. No teacher is loaded."""

    model_types = ("MRMAE", "ImageClassifier")
    plain_types = _PLAIN_TYPES

    def __call__(
        self, inputs: Inputs, batch_size: int | None = None, reader: Reader | None = None
    ) -> Tensor:
        """Return (images, C) features on the CPU, in the order of ``list_inputs``.

        Args:
            reader: From ``self.reader``. If it skips files, the rows are those of its ``kept``.
        """
        images = list_inputs(inputs)
        reader = reader or self.reader(images)
        found = self.embedded(images, Classifier.features, batch_size=batch_size, reader=reader)
        rows = [row for _, row in found]
        reader.kept(images)  # names the bad files if there are no others
        return torch.stack(rows)

    def export(self, path: Path) -> float:
        """Write ONNX: ``images`` to ``probabilities``, or without a classifier to ``features``."""
        inputs = dict(images=self.random_images())
        output, notes = "features", resize_notes(self._transforms())
        if self.model.head is not None:
            output, notes = "probabilities", dict(notes, classes=json.dumps(self.classes))
        model = self.model
        if self.settings["model"]["type"] == "MRMAE":  # torch 2.1 exports only a norm with weights
            neck = MeanNormNeck(model.backbone.channels[-1]).to(self.device)
            model = Classifier(model.backbone, neck, None)
        return export_onnx(Normalised(model, self.preprocessor), inputs, output, path, notes)

    def _model(self) -> dict[str, Any]:
        model = super()._model()
        if model["type"] != "MRMAE":
            return model
        kept = {key: model[key] for key in ("data_preprocessor", "backbone")}
        return dict(kept, type="ImageClassifier", neck=dict(type="MeanNormNeck", affine=False))

    def _assemble(
        self, builder: Builder, parts: dict[str, Any], state: dict[str, Tensor]
    ) -> tuple[nn.Module, dict[str, Tensor]]:
        _check_keys(state)
        backbone = builder.build(parts["backbone"])
        neck = builder.after(backbone, parts["neck"]) if parts.get("neck") else nn.Identity()
        head = builder.after(backbone, parts["head"]) if parts.get("head") else None
        if self.settings["model"]["type"] == "MRMAE":
            state = {key: value for key, value in state.items() if key.startswith("backbone.")}
        return Classifier(backbone, neck, head), state


class BackboneInferencer(FeatureInferencer):
    """The features of a downloaded backbone: a ViT's class token, or what a classifier reads.

    Args:
        name: A model of timm or open_clip with its tag, such as ``resnet18.tv_in1k``.
        size: The side of the square that is cut from the middle of each resized image.
    """

    def __init__(
        self, name: str, size: int = 224, device: DeviceNames = None, precision: str = "auto"
    ) -> None:
        self._name, self._size = name, size
        super().__init__(device=device, precision=precision)

    def _config(self, weights: object, checkpoint: Any) -> dict[str, Any]:
        model = dict(type="ImageClassifier", data_preprocessor=DEFAULT_PREPROCESSOR)
        resize = dict(type="ResizeEdge", backend="pillow", interpolation="bicubic")
        pipeline = [
            dict(resize, scale=round(self._size * 256 / 224)),  # as our own configs crop
            dict(type="CenterCrop", crop_size=self._size),
            dict(type="PackInputs"),
        ]
        return as_config(dict(model=model, pipeline=pipeline), {})

    def _assemble(
        self, builder: Builder, parts: dict[str, Any], state: dict[str, Tensor]
    ) -> tuple[nn.Module, dict[str, Tensor]]:
        return Classifier(embedding_backbone(self._name), nn.Identity(), None), state


class ReconstructionInferencer(_ConvMAEInferencer):
    """Draws what a pre-trained MR-MAE sees and restores."""

    model_types = ("MRMAE",)
    plain_types = _PRETEXT_TYPES

    def __call__(
        self, inputs: Inputs, seed: int = 0, reader: Reader | None = None
    ) -> Iterator[np.ndarray | None]:
        """Yield an RGB drawing for each input: itself, visible patches, attention, restoration.

        Args:
            seed: For a random choice of patches, which is the same for each image.
            reader: From ``self.reader``. A file that it skips gives None.
        """

        def compute(replica: Replica, samples: list[Any]) -> list[dict[str, Tensor]]:
            batch = replica.batch(samples)
            output = replica.mixed(_run_task, replica.model, batch, seed)
            panels = pretext_panels(replica.model.task, batch, output)
            rows = zip(*(panel.cpu().split(1) for panel in panels.values()), strict=True)
            return [dict(zip(panels, row, strict=True)) for row in rows]

        images = list_inputs(inputs)
        drawings = self.stream(
            images, self._prepare, compute, lambda _, panels: draw_panels(panels), reader=reader
        )
        return with_gaps(drawings, len(images))

    def _assemble(
        self, builder: Builder, parts: dict[str, Any], state: dict[str, Tensor]
    ) -> tuple[nn.Module, dict[str, Tensor]]:
        _check_keys(state)
        backbone = builder.build(parts.pop("backbone"))
        sections = (parts.pop("teachers", None) or {}).values()
        teachers = [builder.build(section) for section in sections if section is not None]
        switches = {key: value for key, value in parts.items() if key != "type"}
        for name in ("mean", "std"):
            switches[name] = (getattr(self.preprocessor, name).flatten() / 255).tolist()
        task = PretextTask(backbone.arch, teachers, **switches)
        return nn.ModuleDict(dict(backbone=backbone, task=task)), state


def _run_task(model: Any, images: Tensor, seed: int) -> PretextOutput:
    """Draw from a generator of its own, so that neither batches nor threads change the mask."""
    task, grid = model.task, model.backbone.arch.grid(images.shape[2:])
    if task.selection == "top":
        return task(model.backbone, images)
    generator = torch.Generator().manual_seed(seed)
    draws = torch.rand(grid[0] * grid[1], generator=generator).to(images.device)

    def run(scores: Tensor) -> PretextOutput:
        return task(model.backbone, images, Mask.from_scores(scores, grid, task.mask_ratio))

    output = run(draws.expand(len(images), -1))
    if task.selection == "sample" and output.attention is not None:
        return run(selection_scores(output.attention, task.selection, -draws.log()))
    return output


def _check_keys(state: dict[str, Tensor]) -> None:
    if "backbone.pos_embed" not in state:
        raise ValueError("These weights do not have our key names: run mmext convert first.")
