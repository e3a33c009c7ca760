"""The inferencers' base, which builds with plain classes if it can and through a toolbox if not."""

from collections.abc import Callable, Collection, Generator, Mapping, Sequence
from importlib import import_module
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor, nn

from mmext.data.images import Source
from mmext.data.reader import Reader, measured
from mmext.data.rendering import RunRendering
from mmext.inference.building import Builder, NeedsToolbox
from mmext.inference.devices import (
    DeviceNames,
    Replica,
    named_devices,
    settled_precision,
    spare_gpus,
)
from mmext.inference.streaming import Stream
from mmext.io.checkpoints import StrPath, dataset_meta_of, read_checkpoint, trusting
from mmext.io.stored_settings import carried_config, inference_settings
from mmext.io.weights import init_training_free, load_weights, weights_of
from mmext.messages import StackError
from mmext.stack import require_module

State = dict[str, Tensor]
_TRUST = "trust_checkpoint"
_BATCHES_FOR_A_SPARE_GPU = 32  # fewer would not repay starting it


class Inferencer:
    """Loads a checkpoint strictly and without running code from it. Threads may share it.

    Args:
        weights: A checkpoint or a run's work directory. None is for a config with no training.
        config: Needed only for files that carry none, such as the authors'.
        device: One, or several that share the batches, as a list or as in ``cuda:0,cuda:1``.
            Default: a GPU if there is one, and for many images all the idle ones.
        overrides: Changes to the config, as in ``--cfg-options``.
        precision: ``fp32``, ``bf16`` or ``fp16``. ``auto`` is mixed precision on a GPU with
            tensor cores, and fp32 elsewhere. Results are fp32 either way.
        checkpoint: What ``weights`` holds, if it has been read already.

    Attributes:
        plugin: The module that registers the adapters, for what ``plain_types`` do not cover.
        plain_types: See ``Builder``, also for ``scope``.
        extra_settings: See ``inference_settings``.
    """

    plugin: ClassVar[str]
    scope: ClassVar[str]
    model_types: ClassVar[tuple[str, ...]]
    plain_types: ClassVar[Mapping[str, Any]] = {}
    extra_settings: ClassVar[Mapping[str, str]] = {}

    def __init__(
        self,
        weights: StrPath | None = None,
        config: StrPath | None = None,
        device: DeviceNames = None,
        overrides: Mapping[str, Any] | None = None,
        precision: str = "auto",
        *,
        checkpoint: Any = None,
    ) -> None:
        overrides = dict(overrides or {})
        trusted = bool(overrides.pop(_TRUST, False))
        self.device, *self._other_devices = devices = named_devices(device)
        self.precision = settled_precision(precision, devices)
        self._takes_spare_gpus = not device
        with trusting(trusted):
            if checkpoint is None:
                checkpoint = {} if weights is None else read_checkpoint(weights)
            self.classes: Any = dataset_meta_of(checkpoint).get("classes")
            declared = (self.scope, self.plain_types, trusted or bool(config) or weights is None)
            reason = f"{config} is a config file"
            if not config:
                try:
                    self._load(Builder(*declared), weights, checkpoint, None, overrides)
                    return
                except (NeedsToolbox, TypeError) as error:  # the latter for an unknown argument
                    reason = str(error)
            builder = _toolbox_builder(self.plugin, reason)(*declared)
            self._load(builder, weights, checkpoint, config, overrides)

    def reader(self, images: Sequence[Source], skips: bool = False) -> Reader:
        """Return a reader that scales the 16-bit ones among ``images`` alike, and as in training.

        Args:
            skips: Leave out the files that cannot be read, instead of raising. The reader's
                ``kept`` then says which images the results belong to.
        """
        return Reader(measured(self._rendering.given, images, self._rendering.trained), skips)

    @property
    def replica(self) -> Replica:
        """The model on the first device."""
        return Replica(self.model, self.preprocessor, self._collate, self.device, self.precision)

    def stream(
        self,
        items: Sequence[Any],
        prepare: Callable[[np.ndarray], Any],
        compute: Callable[[Replica, list[Any]], Sequence[Any]],
        finish: Callable[[int, Any], Any] | None = None,
        *,
        batch_size: int | None = None,
        reader: Reader | None = None,
        read: Callable[[Any], np.ndarray] | None = None,
        source: Callable[[Any], Source] | None = None,
    ) -> Generator[tuple[int, Any], None, None]:
        """Yield the position and the result of each item that is not skipped, in order.

        Threads decode and finish while the devices compute. Closing the iterator waits for them.

        Args:
            prepare: Turns a BGR image into a sample, in any thread.
            compute: Returns a result for each sample of a batch. It runs without gradients.
            finish: Turns a position and its result into what is yielded, in any thread.
            batch_size: Default: the replica's. Large images come in smaller batches.
            reader: Default: one for ``items`` that skips nothing.
            read: See ``Reader.attempt``. It is called in any thread.
            source: Gives the file or the image that ``read`` decodes for an item.
        """
        if batch_size is not None and batch_size < 1:
            raise ValueError(f"batch_size must be positive; got {batch_size}.")
        batch_size = batch_size or self.replica.batch_size
        sources = [source(item) for item in items] if source else items
        work = Stream(items, sources, reader or self.reader(items), read, prepare, compute, finish)
        return work.run(self._replicas(len(items), batch_size), batch_size)

    def embedded(
        self, items: Sequence[Any], forward: Callable[[Any, Tensor], Tensor], **options: Any
    ) -> Generator[tuple[int, Tensor], None, None]:
        """``stream`` the rows of ``forward(model, images)``, in fp32 on the CPU."""

        def compute(replica: Replica, samples: list[Any]) -> Sequence[Tensor]:
            return replica.mixed(forward, replica.model, replica.batch(samples)).cpu().unbind()

        return self.stream(items, self._prepare, compute, **options)

    def random_images(self, count: int = 5) -> torch.Tensor:
        """Return noise from 0 to 255, of the size that the pipeline gives."""
        size = self._prepare(np.zeros((256, 256, 3), np.uint8))["inputs"].shape
        return 255 * torch.rand(count, *size, device=self.device)

    def _replicas(self, count: int, batch_size: int) -> list[Replica]:
        """The copies last for one stream, so they follow changes to the model."""
        batches, others = -(-count // batch_size), self._other_devices
        if self._takes_spare_gpus and (wanted := batches // _BATCHES_FOR_A_SPARE_GPU) > 1:
            others = spare_gpus(self.device)[: wanted - 1]
        return [self.replica, *map(self.replica.on, others[: max(count - 1, 0)])]

    def _prepare(self, image: np.ndarray) -> Any:
        shape = image.shape[:2]
        sample = dict(img=image, img_path="", img_shape=shape, ori_shape=shape, gt_label=-1)
        for step in self.pipeline:
            sample = step(sample)
        return sample

    def _load(
        self,
        builder: Any,
        weights: StrPath | None,
        checkpoint: Any,
        config: StrPath | None,
        overrides: Mapping[str, Any],
    ) -> None:
        cfg = (
            builder.read(config, overrides, checkpoint)
            if config
            else self._config(weights, checkpoint)
        )
        if overrides and not config:
            read = ("model", "test_dataloader.dataset.pipeline", *self.extra_settings.values())
            cfg = builder.overridden(cfg, overrides, read)
            self._settle(cfg, overrides)
        self.settings = inference_settings(cfg, self.extra_settings)
        self._rendering = RunRendering.of(cfg if config else overrides, checkpoint)
        _check_kind(self.settings["model"]["type"], self.model_types, weights or config)
        state = {} if weights is None else weights_of(checkpoint, weights)
        with builder.building():
            parts = builder.safe(self._model(), "model")
            steps = builder.safe(self._transforms(), "pipeline")
            self.pipeline = [builder.build(step, "pipeline") for step in steps]
            self.preprocessor = builder.build(parts.pop("data_preprocessor")).to(self.device)
            model, state = self._assemble(builder, parts, state)
        if weights is None:
            self._initialise(model)
        else:
            load_weights(model, state, weights)
        self.model: Any = model.to(self.device).requires_grad_(False).eval()
        self._collate = builder.collate

    def _config(self, weights: StrPath | None, checkpoint: Any) -> dict[str, Any]:
        return carried_config(checkpoint, self.extra_settings)

    def _initialise(self, model: Any) -> None:
        """Give a model that has no checkpoint its weights."""
        init_training_free(model)

    def _settle(self, cfg: dict[str, Any], overridden: Collection[str]) -> None:
        """Carry overrides to where ``linked`` does not."""

    def _model(self) -> dict[str, Any]:
        """Return the section to vet and build, which has a ``data_preprocessor``."""
        return self.settings["model"]

    def _assemble(
        self, builder: Builder, parts: dict[str, Any], state: State
    ) -> tuple[nn.Module, State]:
        """Return the model of the other ``parts`` of that section, and ``state`` in its keys."""
        raise NotImplementedError

    def _transforms(self) -> list[Any]:
        if not self.settings["pipeline"]:
            raise ValueError("The config has no test pipeline, so the input size is unknown.")
        return [step for step in self.settings["pipeline"] if step["type"] != "LoadImageFromFile"]


def open_inferencer(
    inferencers: Mapping[str, str],
    weights: StrPath,
    config: StrPath | None,
    device: DeviceNames,
    overrides: Mapping[str, Any],
    precision: str = "auto",
) -> Any:
    """Return the one of ``inferencers``, each as ``module:class``, that the model's type names."""
    with trusting(bool(overrides.get(_TRUST))):
        checkpoint = read_checkpoint(weights)
    if config:
        require_module("mmengine", "A config file")
        cfg = import_module("mmengine").Config.fromfile(Path(config))
    else:
        cfg = carried_config(checkpoint, {})
    _check_kind(kind := overrides.get("model.type", cfg["model"]["type"]), inferencers, weights)
    return resolve_name(inferencers[kind])(
        weights, config, device, overrides, precision, checkpoint=checkpoint
    )


def _toolbox_builder(plugin: str, reason: str) -> Any:
    try:
        import_module(plugin)
    except StackError as error:
        raise StackError(f"{reason}. For that, {error}") from None
    return Builder.through_toolboxes


def _check_kind(kind: str, wanted: Collection[str], source: StrPath | None) -> None:
    if kind not in wanted:
        raise ValueError(f"{source} holds a {kind}, but this needs a {' or '.join(wanted)}.")
