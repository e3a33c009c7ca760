"""What the inferencers share: a model from a checkpoint alone, and images in batches."""

import copy
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import nullcontext
from importlib import import_module
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import torch
from mmengine import ConfigDict
from mmengine.dataset import Compose, default_collate
from mmengine.device import get_device
from mmengine.model import revert_sync_batchnorm
from mmengine.registry import MODELS, TRANSFORMS, DefaultScope
from tqdm import tqdm

from mmext.config.sections import sections
from mmext.data.files import find_images
from mmext.data.images import Source, is_path
from mmext.data.reader import Reader, measured
from mmext.data.rendering import RunRendering
from mmext.engine.inference_settings import inference_settings
from mmext.engine.overrides import with_overrides
from mmext.engine.vetting import vetted, vetting_look_ups
from mmext.io.checkpoints import StrPath, meta_of, read_checkpoint, trusting
from mmext.io.weights import adapted, init_training_free, load_weights, weights_of

Pictures = StrPath | Sequence[StrPath]
"""An image file, a folder that is searched at any depth, or several files."""

Inputs = Pictures | Source | Iterable[Source]
"""``Pictures``, an image in memory, several of any kind, or a batch as one array or tensor."""

_BORROWED = {"mmpretrain.ConvMAE": "mmext_mrmae.plugin"}
"""Who registers a part of another plugin's model. A checkpoint's own imports are never run."""


def list_pictures(inputs: Pictures) -> list[Path]:
    if isinstance(inputs, Sequence) and not isinstance(inputs, str):
        return [Path(path) for path in inputs]
    path = Path(inputs).expanduser()
    return [path] if path.is_file() else [path / name for name in find_images(path)]


def list_inputs(inputs: Inputs) -> list[Source]:
    """Return the single images, in the order of the results. Files are given as ``Path``."""
    if is_path(inputs):
        return list_pictures(inputs)
    is_one = not isinstance(inputs, Iterable) or getattr(inputs, "ndim", 4) < 4
    images: list[Source] = [inputs] if is_one else list(inputs)  # type: ignore[arg-type]
    return [Path(image) if is_path(image) else image for image in images]


def check_kind(kind: str, wanted: Sequence[str], source: StrPath | None) -> None:
    if kind not in wanted:
        raise ValueError(f"{source} holds a {kind}, but this needs a {' or '.join(wanted)}.")


class Inferencer:
    """Loads a checkpoint strictly and without running code from it.

    It leaves the default scope alone, so those of several toolboxes can share a process.

    Args:
        weights: A checkpoint or a run's work directory. None is for a config with no training.
        config: Needed only for files that carry none, such as the authors'.
        device: Default: a GPU if there is one.
        overrides: Changes to the config, as in ``--cfg-options``.
    """

    scope: ClassVar[str]
    model_types: ClassVar[tuple[str, ...]]

    def __init__(
        self,
        weights: StrPath | None,
        config: StrPath | None = None,
        device: str | None = None,
        overrides: Mapping[str, Any] | None = None,
    ) -> None:
        trusted = bool((overrides or {}).get("trust_checkpoint"))
        self._trusts_config = trusted or config is not None
        with trusting(trusted):
            checkpoint = {} if weights is None else read_checkpoint(weights)
        self.settings = ConfigDict(inference_settings(checkpoint, config, overrides))
        options = with_overrides(Path(config)) if config else {}
        self._rendering = RunRendering.of({**options, **(overrides or {})}, checkpoint)
        check_kind(self.settings.model.type, self.model_types, weights or config)
        self.device = _usable(device or get_device())
        state = {} if weights is None else weights_of(checkpoint, weights)
        for section in sections(self.settings.model):
            if plugin := _BORROWED.get(str(section.get("type"))):
                import_module(plugin)
        vetting = nullcontext() if self._trusts_config else vetting_look_ups()
        with DefaultScope.overwrite_default_scope(self.scope), trusting(trusted), vetting:
            model, state = self._build(copy.deepcopy(self.settings.model), state)
            self.pipeline = Compose(self._safe(self._transforms(), TRANSFORMS, "pipeline"))
            if weights is None:
                init_training_free(model)
            else:
                load_weights(model, adapted(model, state), weights)
        self.model: Any = revert_sync_batchnorm(model).to(self.device).requires_grad_(False).eval()
        self.classes = meta_of(checkpoint).get("dataset_meta", {}).get("classes")

    def reader(self, images: Sequence[Source], skips: bool = False) -> Reader:
        """Return a reader that scales the 16-bit ones among ``images`` alike, and as in training.

        Args:
            skips: Leave out the files that cannot be read, instead of raising. The reader's
                ``kept`` then says which images the results belong to.
        """
        return Reader(measured(self._rendering.given, images, self._rendering.trained), skips)

    def batches(
        self,
        items: Sequence[Any],
        batch_size: int,
        reader: Reader | None = None,
        read: Callable[[Any], np.ndarray] | None = None,
    ) -> Iterator[dict[str, Any]]:
        """Yield images as the model takes them, behind a progress bar.

        Args:
            reader: Default: one for ``items`` that skips nothing.
            read: See ``Reader.attempt``.
        """
        reader = reader or self.reader(items)
        with tqdm(total=len(items), unit="image", delay=2, leave=False) as progress:
            for start in range(0, len(items), batch_size):
                part = items[start : start + batch_size]
                samples = [self._prepare(reader.attempt(item, read)) for item in part]
                if samples := [sample for sample in samples if sample is not None]:
                    yield self.model.data_preprocessor(default_collate(samples))
                progress.update(len(part))

    def random_images(self, count: int = 5) -> torch.Tensor:
        """Return noise from 0 to 255, of the size that the pipeline gives."""
        size = self._prepare(np.zeros((256, 256, 3), np.uint8))["inputs"].shape
        return 255 * torch.rand(count, *size, device=self.device)

    def _prepare(self, image: np.ndarray | None) -> Any:
        if image is None:
            return None
        shape = image.shape[:2]
        sample = dict(img=image, img_path="", img_shape=shape, ori_shape=shape, gt_label=-1)
        return self.pipeline(sample)

    def _build(
        self, cfg: ConfigDict, state: dict[str, torch.Tensor]
    ) -> tuple[Any, dict[str, torch.Tensor]]:
        return MODELS.build(self._safe(cfg, MODELS, "model")), state

    def _safe(self, section: Any, registry: Any, path: str) -> Any:
        return section if self._trusts_config else vetted(section, registry, self.scope, path)

    def _transforms(self) -> list[Any]:
        if not self.settings.pipeline:
            raise ValueError("The config has no test pipeline, so the input size is unknown.")
        return [step for step in self.settings.pipeline if step["type"] != "LoadImageFromFile"]


def _usable(name: str) -> torch.device:
    try:
        return torch.empty(0, device=name).device
    except (RuntimeError, AssertionError) as error:
        raise ValueError(f"Cannot use the device '{name}': {str(error).splitlines()[0]}") from None
