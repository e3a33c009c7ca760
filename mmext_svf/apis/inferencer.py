"""Segmenting new classes from a few examples, with a trained few-shot model or with none."""

import copy
import logging
import warnings
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from dataclasses import is_dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from mmext.data.images import Source
from mmext.data.reader import Reader
from mmext.inference import Builder, Inferencer, Inputs, Replica, list_inputs, with_gaps
from mmext.inference.devices import DeviceNames
from mmext.inference.preprocessing import pair
from mmext.io.checkpoints import StrPath
from mmext.io.config_text import parse_config
from mmext.io.onnx import Normalised, export_onnx
from mmext.io.shipped import CONFIGS
from mmext.io.stored_settings import as_config
from mmext.io.weights import under_prefix
from mmext.messages import check_version, name_some
from mmext_svf.apis.supports import GivenSupports, SupportSet
from mmext_svf.core.backbones import BACKBONES
from mmext_svf.core.base_learner import BaseLearner
from mmext_svf.core.canvas import Canvas, EpisodeNormaliser
from mmext_svf.core.checkpoint import from_authors, merge_factors
from mmext_svf.core.drawing import THRESHOLD, Refiner, Segmentation, draw
from mmext_svf.core.features import Encoder
from mmext_svf.core.fitting.exporting import export_fitted
from mmext_svf.core.fitting.head import Head
from mmext_svf.core.fitting.model import FORMAT_VERSION, FittedPredictor, FittedSegmentor, refiner
from mmext_svf.core.fitting.network import LayeredViT
from mmext_svf.core.heads import BAM, Baseline, PFENet
from mmext_svf.core.matcher import LEAST_SIZE, SIZE, Matcher
from mmext_svf.core.matching import AveragePool, resize
from mmext_svf.core.predictor import EmptyMask, Predictor
from mmext_svf.core.reference import Reference
from mmext_svf.core.ridge import RidgeHead
from mmext_svf.core.sam import SAM, Sam, side_for
from mmext_svf.core.segmentor import Segmentor
from mmext_svf.core.supports import Support, classes_in
from mmext_svf.core.tiles import side_of
from mmext_svf.core.tuning import prepare_tuning

TRAINING_FREE = CONFIGS / "svf/own/ridge_dinov2-s_own.py"

_GPU_BATCH = 16
_NOTED_DOUBT = 2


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
    FittedSegmentor=FittedSegmentor,
    LayeredViT=LayeredViT,
    PFENetHead=PFENet,
    RidgeHead=RidgeHead,
    SVFBackbone=_merged,
)


class FewShotInferencer(Inferencer):
    """Without ``weights`` and ``config`` it matches a frozen backbone's features, with no training.

    With a model that ``fit`` wrote, it takes no supports.

    Args:
        size: An image is seen with the area of a square of this side. For trained weights it
            replaces their config's ``size``.
        backbone: In place of DINOv2-S: a model of timm or open_clip, or a few-shot run whose
            tuned backbone is wanted.
        refine: Draw the edges with SAM 2.1: True, or the name or folder of its weights.
    """

    plugin = "mmext_svf.plugin"
    scope = "mmseg"
    model_types = ("FewShotSegmentor", "FittedSegmentor")
    plain_types = _PLAIN_TYPES

    def __init__(
        self,
        weights: StrPath | None = None,
        config: StrPath | None = None,
        device: DeviceNames = None,
        overrides: Mapping[str, Any] | None = None,
        precision: str = "auto",
        *,
        size: int | None = None,
        backbone: StrPath | None = None,
        refine: bool | StrPath = False,
        checkpoint: Any = None,
    ) -> None:
        overrides = dict(overrides or {})
        sets_head = any(key.startswith("model.decode_head") for key in overrides)
        matches = weights is None and not config and not sets_head
        if backbone and not matches:
            raise ValueError("Weights, a config or a head's options come with their own backbone.")
        if size is not None and size < LEAST_SIZE:
            raise ValueError(f"size is in pixels, and must be at least {LEAST_SIZE}; got {size}.")
        if backbone and Path(backbone).expanduser().exists():
            weights, backbone = Path(backbone).expanduser(), None
        self._backbone_name, self._matching_size = backbone, 0
        if matches:
            self._matching_size = size or round(side_of(pair(overrides.pop("size", SIZE))))
        elif size:
            overrides["size"] = size
        super().__init__(weights, config, device, overrides, precision, checkpoint=checkpoint)
        name, side = SAM if refine is True else refine, side_for(self._matching_size or size)
        self._sam = Sam(self.device, name, side) if name else None

    @property
    def predictor(self) -> Any:
        """For arrays, and for supports that serve many calls: a ``Matcher`` or a ``Predictor``."""
        return self._predictor(self.replica)

    def class_names(self, supports: SupportSet | None = None) -> list[str]:
        """Return the names of the labels from 1: a fitted model's own, or else the supports'."""
        if not self._is_fitted:
            if not (supports and supports.names):
                raise ValueError("Give supports: only a model from 'mmext fit' needs none.")
            return supports.names
        if supports and supports.images:
            raise ValueError(
                "A fitted model takes no supports or negatives. Fit it again with them."
            )
        return list(self.classes[1:])

    def __call__(
        self,
        queries: Inputs,
        supports: GivenSupports | None = None,
        reader: Reader | None = None,
        **options: Any,
    ) -> Iterator[np.ndarray | None]:
        """Return an iterator of the ``labels`` alone that ``segment`` gives."""
        results = self.segment(queries, supports, reader, **options)
        return (None if result is None else result.labels for result in results)

    def segment(
        self,
        queries: Inputs,
        supports: GivenSupports | None = None,
        reader: Reader | None = None,
        *,
        negatives: Inputs = (),
        threshold: float = THRESHOLD,
        tile: int | None = None,
    ) -> Iterator[Segmentation | None]:
        """Return an iterator of results at original size, in the order of ``list_inputs``.

        The classes count from 1 in the order of ``supports``. Where several claim a pixel, the
        surest has it. Each support and each query is encoded once.

        Args:
            reader: From ``self.reader``, for the supports and the queries. A query that it skips
                gives None. Supports are never skipped.
            negatives: Images that show none of the classes.
            threshold: A class whose presence is below it gets no pixel.
            tile: The side in pixels of the tiles of large images; 0 is for none. Default: one
                that shows objects at the supports' scale, and for trained weights none.
        """
        images, examples = list_inputs(queries), SupportSet.of(supports, negatives)
        reader = reader or self.reader([*images, *examples.images])
        results = self.each_result(images, examples, reader, threshold, tile)
        return with_gaps(results, len(images))

    def each_result(
        self,
        images: Sequence[Source],
        supports: SupportSet,
        reader: Reader,
        threshold: float = THRESHOLD,
        tile: int | None = None,
        finish: Callable[[int, np.ndarray, Segmentation], Any] = lambda _, __, result: result,
    ) -> Generator[tuple[int, Any], None, None]:
        """``stream`` what ``finish`` makes of each position, image and result, in any thread."""
        if not 0 <= threshold <= 1:
            raise ValueError(f"threshold must be from 0 to 1; got {threshold}.")
        if tile and tile < LEAST_SIZE:
            raise ValueError(f"tile is in pixels: 0, or at least {LEAST_SIZE}; got {tile}.")
        classes = self._learn(supports, reader, tile)
        as_tested = not (self._matching_size or self._is_fitted or self._sam or tile)
        refine = self._refiner

        def compute(replica: Replica, batch: list[np.ndarray]) -> list[Any]:
            predictor = self._predictor(replica)
            own = classes if replica.model is self.model else _moved(classes, replica.device)
            if as_tested:
                return [(image, predictor.segment(image, own, threshold)) for image in batch]
            return list(zip(batch, predictor.survey(batch, own, tile), strict=True))

        def drawn(position: int, computed: tuple[np.ndarray, Any]) -> Any:
            image, result = computed
            if not as_tested:
                result = draw(image, result, threshold, refine)
            return finish(position, image, result)

        batch_size = 1 if self.device.type == "cpu" else _GPU_BATCH
        return self.stream(images, np.asarray, compute, drawn, batch_size=batch_size, reader=reader)

    def export(self, path: Path, shots: int | None = None) -> float:
        """Write the segmentor as ONNX: ``query``, ``supports`` and ``support_masks`` to ``logits``.

        A fitted model takes ``images`` alone.

        Args:
            shots: Default: the head's, or 1.
        """
        if self._is_fitted:
            return export_fitted(self.model, self.preprocessor, self.classes, path)
        if isinstance(self.model.decode_head, RidgeHead):
            raise ValueError("RidgeHead cannot be exported: ONNX has no linear solver.")
        shots = shots or getattr(self.model.decode_head, "shots", 1)
        model = copy.deepcopy(self.model)
        for parent in model.modules():
            for name, child in parent.named_children():
                if isinstance(child, nn.AdaptiveAvgPool2d):
                    setattr(parent, name, AveragePool(child.output_size))
        size = self.predictor.canvas.size
        images = 255 * torch.rand(5, 1 + shots, 3, *size, device=self.device)
        masks = (torch.rand(5, shots, 4, 4, device=self.device) > 0.5).float()
        inputs = dict(
            query=images[:, 0],
            supports=images[:, 1:],
            support_masks=resize(masks, size).round(),
        )
        notes = dict(resize=self.predictor.canvas.resize_method)
        return export_onnx(_Episode(model, self.preprocessor), inputs, "logits", path, notes)

    def _config(self, weights: StrPath | None, checkpoint: Any) -> dict[str, Any]:
        if weights is not None:
            cfg = super()._config(weights, checkpoint)
            if cfg["model"]["type"] == "FittedSegmentor":
                check_version(cfg["model"].pop("version"), FORMAT_VERSION, weights)
                cfg |= dict(size=cfg["model"]["size"], linked=dict(size=cfg["model"]["size"]))
            return cfg
        own = parse_config(Path(TRAINING_FREE).read_text())  # its bases only describe data sets
        size = dict(size=own["size"])
        if self._backbone_name:
            own["model"]["backbone"] = dict(type="PretrainedBackbone", name=self._backbone_name)
        settings = dict(model=own["model"], pipeline=[dict(size, type="FitToCanvas")])
        return dict(as_config(settings, {}), **size, linked=size)

    def _assemble(
        self, builder: Builder, parts: dict[str, Any], state: dict[str, Tensor]
    ) -> tuple[nn.Module, dict[str, Tensor]]:
        if parts["type"] == "FittedSegmentor":
            own = Head(under_prefix(state, "head."))
            parts = dict(parts, backbone=builder.build(parts["backbone"]), head=own)
            return builder.build(parts), state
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
        if self.settings["model"]["type"] == "FittedSegmentor":
            return []
        sizes = [step["size"] for step in super()._transforms() if step["type"] == "FitToCanvas"]
        if not sizes:
            raise ValueError("The config's test pipeline has no FitToCanvas.")
        return [dict(type="FitToCanvas", size=sizes[0])]

    @property
    def _is_fitted(self) -> bool:
        """False if only a fitted model's backbone serves, to match with."""
        return isinstance(self.model, FittedSegmentor) and not self._matching_size

    @property
    def _refiner(self) -> Refiner:
        return self._sam or refiner(not self._is_fitted or self.model.follows_colours)

    def _predictor(self, replica: Replica) -> Any:
        model, normalise = replica.model, replica.preprocessor.normalise
        if self._is_fitted:
            return FittedPredictor(model, normalise, self._refiner, replica.mixed)
        if not self._matching_size:
            return Predictor(model, self.pipeline[0], normalise, replica.mixed)
        outline = self._sam.outline if self._sam else None
        return Matcher(self._encoder(replica), self._reference, self._refiner, outline)

    def _encoder(self, replica: Replica) -> Encoder:
        normalise = replica.preprocessor.normalise
        return Encoder(replica.model.backbone, normalise, self._matching_size, replica.mixed)

    @cached_property
    def _reference(self) -> Reference:
        return Reference.of(self._encoder(self.replica))

    def _learn(self, examples: SupportSet, reader: Reader, tile: int | None) -> list[Any]:
        names, supports = self.class_names(examples), examples.supports(reader)
        if self._is_fitted:
            return []
        if self._matching_size:
            try:
                learned = self.predictor.learn(supports, len(names), tile)
            except EmptyMask as error:
                raise _unseen(names, supports, error.position + 1) from None
            doubts = zip(names, (each.concept.doubt for each in learned), strict=True)
            if doubted := [name for name, doubt in doubts if doubt > _NOTED_DOUBT]:
                logging.getLogger(__name__).warning(
                    "Images with no label for %s look much like it, so only close matches will be "
                    "found. If they do show it, label or remove them.",
                    name_some(doubted),
                )
            return learned
        if examples.negatives:
            raise ValueError(
                "A trained head takes no negative examples. To use them with its backbone, give "
                "the weights as --backbone."
            )
        known = list(self.classes or ())
        if self.model.base_learner is not None and not set(names) <= set(known):
            warnings.warn(
                f"BAM counts its base classes as background: {name_some(known[1:])}. To segment "
                "one of them, give the supports its name.",
                stacklevel=4,
            )
        shown = [classes_in(support.labels()) for support in supports]
        encoded = []
        for label, name in enumerate(names, 1):
            own = [s for s, labels in zip(supports, shown, strict=True) if label in labels]
            if not own:
                raise _unseen(names, supports, label)
            pairs = ((s.image(), s.mask(s.labels(), label)) for s in own)
            try:
                encoded.append(
                    self.predictor.encode(pairs, known.index(name) if name in known else 0)
                )
            except EmptyMask as error:
                raise ValueError(
                    f"{own[error.position].name} marks too little of '{name}' to see at the "
                    "model's size."
                ) from None
        return encoded


def _unseen(names: Sequence[str], supports: Sequence[Support], label: int) -> ValueError:
    masks = [support.name for support in supports if support.only == label]
    hint = f"{name_some(masks, 3)} marks nothing" if masks else "Pick the classes with --name"
    return ValueError(f"No support shows '{names[label - 1]}'. {hint}.")


def _moved(value: Any, device: torch.device) -> Any:
    """Return encoded classes with their tensors on another device."""
    if isinstance(value, Tensor):
        return value.to(device)
    if is_dataclass(value) and not isinstance(value, type):
        return type(value)(**{key: _moved(part, device) for key, part in vars(value).items()})
    return [_moved(part, device) for part in value] if isinstance(value, list | tuple) else value


class _Episode(Normalised):
    """The segmentor on RGB from 0 to 255."""

    def forward(self, query: Tensor, supports: Tensor, masks: Tensor) -> Tensor:  # type: ignore[override]
        prediction = self.model(self.normalise(query), self.normalise(supports), masks)
        return resize(prediction.logits, query.shape[2:])
