"""Segmenting new classes from a few examples, with a trained few-shot model or with none."""

import copy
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
from mmext.inference import Builder, Inferencer, Inputs, list_inputs
from mmext.io.checkpoints import StrPath
from mmext.io.config_text import parse_config
from mmext.io.onnx import Normalised, export_onnx
from mmext.io.shipped import CONFIGS
from mmext.io.stored_settings import as_config
from mmext.io.weights import under_prefix
from mmext.messages import name_some
from mmext_svf.core.backbones import BACKBONES
from mmext_svf.core.base_learner import BaseLearner
from mmext_svf.core.canvas import Canvas, EpisodeNormaliser
from mmext_svf.core.checkpoint import from_authors, merge_factors
from mmext_svf.core.heads import BAM, Baseline, PFENet
from mmext_svf.core.matching import AveragePool, resize
from mmext_svf.core.predictor import EmptyMask, Encoded, Predictor
from mmext_svf.core.ridge import RidgeHead
from mmext_svf.core.segmentor import Segmentor
from mmext_svf.core.tuning import prepare_tuning

TRAINING_FREE = CONFIGS / "svf/own/ridge_dinov2-s_own.py"
Examples = Sequence[tuple[Source, Source]]
"""Images of one class, each with its mask: a binary one, or a label map that has the class."""


def _merged(
    builder: Builder, backbone: dict[str, Any], tuning: dict[str, Any] | None = None, **kwargs: Any
) -> nn.Module:
    """Build an ``SVFBackbone`` for merged factors. Of its tuning, only adapters remain."""
    network = builder.build({**backbone, **kwargs})
    if tuning and tuning.get("train") == "adapter":
        prepare_tuning(network, **tuning)
    return network


_PLAIN_TYPES = dict(
    BACKBONES,
    BAMHead=BAM,
    BaseLearnerHead=BaseLearner,
    BaselineHead=Baseline,
    EpisodePreprocessor=EpisodeNormaliser,
    FewShotSegmentor=Segmentor,
    FitToCanvas=Canvas,
    PFENetHead=PFENet,
    RidgeHead=RidgeHead,
    SVFBackbone=_merged,
)


class FewShotInferencer(Inferencer):
    """Without ``weights`` and ``config`` it matches frozen DINOv2 features, with no training."""

    plugin = "mmext_svf.plugin"
    scope = "mmseg"
    model_types = ("FewShotSegmentor",)
    plain_types = _PLAIN_TYPES

    @property
    def predictor(self) -> Predictor:
        """For arrays, and for supports that serve many calls."""
        return Predictor(self.model, self.pipeline[0], self.preprocessor.normalise)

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
            self._encode(name, examples, reader, known.index(name) if name in known else 0)
            for name, examples in supports.items()
        ]
        read = map(reader.attempt, tqdm(images, unit="image", delay=2, leave=False))
        return (None if image is None else self.predictor(image, encoded) for image in read)

    def export(self, path: Path, shots: int | None = None) -> float:
        """Write the segmentor as ONNX: ``query``, ``supports`` and ``support_masks`` to ``logits``.

        Args:
            shots: Default: the head's, or 1.
        """
        if isinstance(self.model.decode_head, RidgeHead):
            raise ValueError("RidgeHead cannot be exported: ONNX has no linear solver.")
        shots = shots or getattr(self.model.decode_head, "shots", 1)
        model = copy.deepcopy(self.model)
        for parent in model.modules():
            for name, child in parent.named_children():
                if isinstance(child, nn.AdaptiveAvgPool2d):
                    setattr(parent, name, AveragePool(child.output_size))
        size = self.predictor.canvas.size
        pictures = 255 * torch.rand(5, 1 + shots, 3, *size, device=self.device)
        masks = (torch.rand(5, shots, 4, 4, device=self.device) > 0.5).float()
        inputs = dict(
            query=pictures[:, 0],
            supports=pictures[:, 1:],
            support_masks=resize(masks, size).round(),
        )
        return export_onnx(_Episode(model, self.preprocessor), inputs, "logits", path, {})

    def _config(self, weights: StrPath | None, checkpoint: Any) -> dict[str, Any]:
        if weights is not None:
            return super()._config(weights, checkpoint)
        own = parse_config(Path(TRAINING_FREE).read_text())  # its bases only describe data sets
        size = dict(size=own["size"])
        settings = dict(model=own["model"], pipeline=[dict(size, type="FitToCanvas")])
        return dict(as_config(settings, {}), **size, linked=size)

    def _assemble(
        self, builder: Builder, parts: dict[str, Any], state: dict[str, Tensor]
    ) -> tuple[nn.Module, dict[str, Tensor]]:
        state = merge_factors(from_authors(state))
        section, learner = parts.pop("backbone"), parts.pop("base_learner", None)

        def backbone(**changes: Any) -> nn.Module:
            # Without a checkpoint, SVFBackbone guards against weights that stay random.
            if not state or section["type"] != "SVFBackbone":
                return builder.build(section)
            return _merged(builder, **{k: v for k, v in section.items() if k != "type"} | changes)

        network, untouched = backbone(), None
        head = builder.after(network, parts.pop("decode_head"), every=True)
        if learner is not None:
            if learner.get("num_classes", "auto") == "auto":
                learner["num_classes"] = len(state.get("base_learner.conv_seg.bias", range(3)))
            learner = builder.after(network, learner)
            untouched = backbone(tuning=None) if under_prefix(state, "base_backbone.") else None
        others = {k: v for k, v in parts.items() if k not in ("type", "base_checkpoint")}
        return Segmentor(network, head, learner, untouched, **others), state

    def _transforms(self) -> list[Any]:
        """The papers' test protocol misaligns masks, which only a benchmark should copy."""
        sizes = [step["size"] for step in super()._transforms() if step["type"] == "FitToCanvas"]
        if not sizes:
            raise ValueError("The config's test pipeline has no FitToCanvas.")
        return [dict(type="FitToCanvas", size=sizes[0])]

    def _encode(self, name: str, examples: Examples, reader: Reader, base_label: int) -> Encoded:
        def read(image: Source, mask: Source) -> tuple[np.ndarray, np.ndarray]:
            pixels = reader.read(image)
            # Only these can be stored turned, with a mask that is too.
            fitted_to = image if is_path(image) or isinstance(image, Image.Image) else pixels
            return pixels, read_binary_mask(mask, fitted_to, str(name))

        try:
            return self.predictor.encode((read(*pair) for pair in examples), base_label)
        except EmptyMask as error:
            mask = examples[error.position][1]
            source = mask if is_path(mask) else f"A mask of '{name}'"
            raise ValueError(
                f"{source} marks nothing, or too little to see at the model's size."
            ) from None


def support_images(supports: Mapping[str, Examples]) -> list[Source]:
    return [image for examples in supports.values() for image, _ in examples]


class _Episode(Normalised):
    """The segmentor on RGB from 0 to 255."""

    def forward(self, query: Tensor, supports: Tensor, masks: Tensor) -> Tensor:  # type: ignore[override]
        prediction = self.model(self.normalise(query), self.normalise(supports), masks)
        return resize(prediction.logits, query.shape[2:])
