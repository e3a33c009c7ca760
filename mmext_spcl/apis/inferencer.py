"""Embedding, searching and grouping crops with a trained SpCL model."""

import hashlib
import json
import os
from collections import deque
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from mmext.data.crops import Crop, check_cameras, numbered
from mmext.data.reader import Reader
from mmext.inference import Builder, Inferencer, Inputs
from mmext.inference.preprocessing import Normaliser, Pack, Resize
from mmext.io.onnx import Normalised, export_onnx
from mmext_spcl.apis.gallery import indexed_features
from mmext_spcl.apis.inputs import Item, Key, cutting, key_of, list_crops, sources_of
from mmext_spcl.core.blocks import row_blocks
from mmext_spcl.core.checkpoint import fit_to, from_authors
from mmext_spcl.core.conversion import EXTRA_SETTINGS
from mmext_spcl.core.embedder import Embedder
from mmext_spcl.core.memory import ClusterMemory, HybridMemory, UnifiedContrastiveLoss
from mmext_spcl.core.network import BACKBONES, EmbeddingNeck
from mmext_spcl.core.size import carry_size

Ranking = list[tuple[Key, float]]
"""Gallery crops with their cosine similarity, the nearest first."""

_NO_CAMERAS = (
    "pass --cfg-options default_hooks.memory.camera_aware=False "
    "default_hooks.memory.centre_cameras=False"
)
_PLAIN_TYPES = dict(
    BACKBONES,
    ClusterMemory=ClusterMemory,
    EmbeddingNeck=EmbeddingNeck,
    HybridMemory=HybridMemory,
    HybridMemoryHook="mmext_spcl.core.clustering:Clustering",
    PackReIDImage=Pack,
    ReIDDataPreprocessor=Normaliser,
    Resize=Resize,
    SpCL=Embedder,
    UnifiedContrastiveLoss=UnifiedContrastiveLoss,
)


class ReIDInferencer(Inferencer):
    """Inputs are images, as files or in memory, or one path that ``OwnReID`` would read.

    A bad file raises, unless the ``reader`` that each method takes skips it. The results are then
    those of ``reader.kept(list_crops(inputs))``.
    """

    plugin = "mmext_spcl.plugin"
    scope = "mmdet"
    model_types = ("SpCL",)
    plain_types = _PLAIN_TYPES
    extra_settings = EXTRA_SETTINGS

    def __call__(
        self, inputs: Inputs, batch_size: int = 64, reader: Reader | None = None
    ) -> Tensor:
        """Return (crops, C) unit features on the CPU, in the order of ``list_crops``."""
        items = list_crops(inputs)
        reader = reader or self.reader(items)
        return self._stacked(dict(self._embed(items, reader, batch_size)), reader)

    def reader(self, images: Sequence[Item], skips: bool = False) -> Reader:
        return super().reader(sources_of(images), skips)

    def search(
        self,
        queries: Inputs,
        gallery: Inputs,
        top: int = 10,
        index: Path | None = None,
        reader: Reader | None = None,
    ) -> dict[Key, Ranking]:
        """Rank the gallery for each query. A file or a box is never its own match.

        Args:
            index: A safetensors file that keeps the gallery's features. Only new and changed
                crops are embedded again, or all of them if the model has changed.
        """
        if top < 1:
            raise ValueError(f"top must be positive; got {top}.")
        asked, known = list_crops(queries), list_crops(gallery)
        if index is not None and not all(isinstance(item, Crop) for item in known):
            raise ValueError("An index keeps the features of files, not of images in memory.")
        reader = reader or self.reader(asked + known)
        embed = partial(self._embed, reader=reader)
        by_query = dict(embed(asked))
        by_match = (
            dict(embed(known))
            if index is None
            else indexed_features(index, self._fingerprint(), known, reader.rendering, embed)
        )
        wanted, stored = (self._stacked(r, reader).to(self.device) for r in (by_query, by_match))
        rows, columns, rankings = list(by_query), list(by_match), {}
        for band in row_blocks(len(wanted), len(stored)):
            scores, nearest = (wanted[band] @ stored.T).topk(min(top + 1, len(stored)))
            for i, values, found in zip(rows[band], scores.tolist(), nearest.tolist(), strict=True):
                pairs = zip((columns[column] for column in found), values, strict=True)
                others = ((j, score) for j, score in pairs if not _is_same(asked[i], known[j]))
                ranking = [(key_of(known[j], j), score) for j, score in others]
                rankings[key_of(asked[i], i)] = ranking[:top]
        return rankings

    def cluster(
        self,
        inputs: Inputs,
        radii: Sequence[float] | None = None,
        k1: int | None = None,
        cameras: Sequence[int] | None = None,
        reader: Reader | None = None,
    ) -> dict[float, np.ndarray]:
        """Return, for each radius, each crop's identity: from 0 by falling size, or -1 if alone.

        The distance, the radius and ``k1`` default to those that the model was trained with.
        Training's self-paced filter is not applied, since it dissolves a tenth of any clustering.

        Args:
            cameras: One for each crop. Default: those that the data gives, or none.
        """
        from mmext_spcl.core.adaptive import stated_options
        from mmext_spcl.core.clustering import Clustering  # numba and scipy are slow to import

        items, given = list_crops(inputs), self.settings.get("clustering") or {}
        if cameras is not None and len(cameras) != len(items):
            raise ValueError(f"There are {len(items)} crops, but {len(cameras)} cameras.")
        trained = Clustering(**stated_options(given))
        radii, k1 = radii or [trained.eps], k1 or trained.k1
        unfiltered = replace(
            trained, eps_gap=0, k1=k1, k2=min(k1, trained.k2), independence=False, compactness=False
        )
        reader = reader or self.reader(items)
        rows = dict(self._embed(items, reader))
        features = self._stacked(rows, reader).to(self.device)
        known = None if cameras is None else [int(cameras[i]) for i in rows]
        if known is None and (trained.camera_aware or trained.centre_cameras):
            crops = [items[i] if isinstance(items[i], Crop) else Crop(f"image {i}") for i in rows]
            check_cameras(crops, _NO_CAMERAS)
            numbers = numbered(crop.camera for crop in crops)
            known = [numbers[crop.camera] for crop in crops] if len(numbers) > 1 else None
        results = unfiltered.labels(unfiltered.neighbourhoods(features, known), radii)
        groupings = {}
        for radius, result in zip(radii, results, strict=True):
            labels = result.labels.cpu().numpy()
            sizes = np.bincount(labels)
            ranks = np.argsort(-sizes, kind="stable").argsort()
            groupings[radius] = np.where(sizes[labels] > 1, ranks[labels], -1)
        return groupings

    def export(self, path: Path) -> float:
        """Write the embedder as ONNX: ``images`` to unit ``features``."""
        network, inputs = (
            Normalised(self.model, self.preprocessor),
            dict(images=self.random_images()),
        )
        return export_onnx(network, inputs, "features", path, {})

    def _settle(self, cfg: dict[str, Any], overridden: Collection[str]) -> None:
        carry_size(cfg, overridden)

    def _assemble(
        self, builder: Builder, parts: dict[str, Any], state: dict[str, Tensor]
    ) -> tuple[nn.Module, dict[str, Tensor]]:
        backbone = builder.build(parts.pop("backbone"))
        neck = builder.after(backbone, parts.pop("neck"))
        others = {k: v for k, v in parts.items() if k not in ("type", "memory", "loss")}
        model = Embedder(backbone, neck, **others)
        trained = ("memory.", "loss_module.")
        state = {from_authors(k): v for k, v in state.items() if not k.startswith(trained)}
        return model, fit_to(state, model.state_dict())

    @torch.no_grad()
    def _embed(
        self, items: Sequence[Item], reader: Reader, batch_size: int = 64
    ) -> Iterator[tuple[int, Tensor]]:
        """Yield the position and the feature of each item that is not skipped."""
        read, positions = cutting(reader, items), deque[int]()
        counter = count()

        def noted(item: Item) -> np.ndarray:
            position, image = next(counter), read(item)
            positions.append(position)
            return image

        for batch in self.batches(items, batch_size, reader, noted):
            for feature in self.model(batch).cpu():
                yield positions.popleft(), feature

    def _stacked(self, rows: dict[int, Tensor], reader: Reader) -> Tensor:
        if not rows:
            reader.kept([])  # raises, naming the bad files
        return torch.stack([*rows.values()])

    def _fingerprint(self) -> str:
        digest = hashlib.sha256(json.dumps(self.settings, sort_keys=True).encode())
        for tensor in self.model.state_dict().values():
            digest.update(tensor.cpu().numpy().tobytes())
        return digest.hexdigest()


def _is_same(query: Item, match: Item) -> bool:
    if not (isinstance(query, Crop) and isinstance(match, Crop)):
        return query is match
    return query.box == match.box and os.path.samefile(query.path, match.path)
