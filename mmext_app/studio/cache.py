"""Features on the disk, and the inferencer that computes each of them once."""

import hashlib
import pickle
import shutil
import uuid
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from mmext.inference import Replica
from mmext.io.writing import written_whole
from mmext_svf.apis import FewShotInferencer
from mmext_svf.core.features import Encoder

_VERSION = 1
_SPARE_BYTES = 2**30  # of the disk, so that labels can always be saved


@dataclass(frozen=True)
class Cache:
    """Tensors by key. They keep their precision and strides, so results do not change."""

    folder: Path

    @property
    def has_room(self) -> bool:
        self.folder.mkdir(parents=True, exist_ok=True)
        return shutil.disk_usage(self.folder).free > _SPARE_BYTES

    def get(self, key: str) -> Any:
        """Return None for what is missing or damaged."""
        with suppress(OSError, RuntimeError, pickle.UnpicklingError):
            return torch.load(str(self.folder / f"{key}.pt"), weights_only=True, mmap=True)
        return None

    def put(self, key: str, value: Any) -> None:
        if self.has_room:
            own = self.folder / uuid.uuid4().hex  # two threads may have the same key
            with written_whole(own) as partial, partial.open("wb") as file:
                torch.save(value, file)
            own.replace(self.folder / f"{key}.pt")


@dataclass(frozen=True)
class CachedEncoder(Encoder):
    """Knows an image by the backbone's input, which covers tiles and supports at any size."""

    cache: Cache = Cache(Path())

    def key(self, image: np.ndarray) -> str:
        return _digest([self.prepare(image)])

    def each(self, images: Sequence[np.ndarray]) -> list[Tensor]:
        keys = list(map(self.key, images))
        found = list(map(self.cache.get, keys))
        missing = [i for i, features in enumerate(found) if features is None]
        for i, features in zip(missing, super().each([images[i] for i in missing]), strict=True):
            found[i] = features.to("cpu", copy=True)  # a view would be saved with all its batch
            self.cache.put(keys[i], found[i])
        return [features.to(next(self.backbone.parameters()).device) for features in found]


class CachedInferencer(FewShotInferencer):
    """Keeps its features under ``folder``, apart from those of other weights."""

    def __init__(self, folder: Path, **options: Any) -> None:
        super().__init__(**options)
        weights = _digest(self.model.backbone.state_dict().values())
        self.cache = Cache(folder / f"v{_VERSION}-{self.device.type}-{self.precision}-{weights}")

    def _encoder(self, replica: Replica) -> Encoder:
        return CachedEncoder(**vars(super()._encoder(replica)), cache=self.cache)


def _digest(tensors: Iterable[Tensor]) -> str:
    digest = hashlib.sha256()
    for tensor in tensors:
        digest.update(repr(tuple(tensor.shape)).encode())
        digest.update(tensor.cpu().contiguous().numpy().data)
    return digest.hexdigest()[:32]
