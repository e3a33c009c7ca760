"""Embedding, searching and grouping crops, with a trained SpCL model or a pre-trained backbone."""

import copy
import hashlib
import json
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from mmext.data.crops import Crop
from mmext.data.reader import Reader
from mmext.inference import Builder, Inferencer, Inputs
from mmext.inference.devices import DeviceNames
from mmext.inference.preprocessing import Normaliser, Pack, Resize
from mmext.io.checkpoints import StrPath
from mmext.io.onnx import Normalised, export_onnx, resize_notes
from mmext_spcl.apis.gallery import indexed_features
from mmext_spcl.apis.inputs import Item, Key, cutting, evenly, list_crops, source_of
from mmext_spcl.apis.tracklets import Rows, Units, check_tracklets, tracklet_of
from mmext_spcl.apis.untrained import backbone_named, size_for, untrained_config
from mmext_spcl.core.blocks import row_blocks
from mmext_spcl.core.checkpoint import fit_to, from_authors
from mmext_spcl.core.conversion import EXTRA_SETTINGS
from mmext_spcl.core.embedder import Embedder
from mmext_spcl.core.memory import ClusterMemory, HybridMemory, UnifiedContrastiveLoss
from mmext_spcl.core.network import BACKBONES, EmbeddingNeck
from mmext_spcl.core.size import carry_size
from mmext_spcl.core.whitening import MOST_WHITENED_ON

Ranking = list[tuple[Key, float]]
"""Gallery crops with their cosine similarity, the nearest first."""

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

    ``weights`` may also be a backbone's name, or None for the default one. Such a model is
    untrained: ``search`` whitens it on the gallery and ``cluster`` on its inputs. Calling it gives
    the backbone's own features, so that those of two calls compare; see ``whitened_on``.

    Attributes:
        needs_whitening: Whether it is untrained, and not yet whitened.
    """

    plugin = "mmext_spcl.plugin"
    scope = "mmdet"
    model_types = ("SpCL",)
    plain_types = _PLAIN_TYPES
    extra_settings = EXTRA_SETTINGS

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
        self._backbone = None if config or checkpoint else backbone_named(weights)
        weights = None if self._backbone else weights
        self.needs_whitening = weights is None
        is_sized = any(key == "size" or "pipeline" in key for key in overrides or ())
        self._takes_shape = bool(self._backbone) and not is_sized
        self._chosen = {key.removeprefix("default_hooks.memory.") for key in overrides or ()}
        super().__init__(weights, config, device, overrides, precision, checkpoint=checkpoint)

    def __call__(
        self, inputs: Inputs, batch_size: int | None = None, reader: Reader | None = None
    ) -> Tensor:
        """Return (crops, C) unit features on the CPU, in the order of ``list_crops``."""
        items = list_crops(inputs)
        return _stacked(self._rows(items, reader or self.reader(items), batch_size=batch_size))

    def reader(self, images: Sequence[Item], skips: bool = False) -> Reader:
        return super().reader([*map(source_of, images)], skips)

    def whitened_on(self, inputs: Inputs, reader: Reader | None = None) -> "ReIDInferencer":
        """Return an untrained model with the shape and the whitening of these crops, for good.

        Args:
            reader: Default: one that skips bad files, on which no result depends.
        """
        if not self.needs_whitening:
            raise ValueError("Only an untrained model is whitened on crops. Leave them out.")
        items = evenly(list_crops(inputs), MOST_WHITENED_ON)
        return self._fitted(items, reader or self.reader(items, skips=True))[0]

    def whitened_features(self, inputs: Inputs, reader: Reader | None = None) -> Tensor:
        """Like a call, but an untrained model is whitened on ``inputs`` in the same pass."""
        items = list_crops(inputs)
        return _stacked(self._fitted(items, reader or self.reader(items))[1])

    def search(
        self,
        queries: Inputs,
        gallery: Inputs,
        top: int = 10,
        index: Path | None = None,
        reader: Reader | None = None,
        *,
        min_similarity: float = -1.0,
        tracklets: bool = False,
    ) -> dict[Key, Ranking]:
        """Rank the gallery for each query. A file or a box is never its own match.

        Args:
            index: A safetensors file that keeps the gallery's features. Only new and changed
                crops are embedded again, or all of them if the model has changed.
            min_similarity: Leave out the matches below it.
            tracklets: Compare whole tracklets, each given as its middle ``Crop``. Those that a
                camera saw beside the query are no matches.
        """
        if top < 1:
            raise ValueError(f"top must be positive; got {top}.")
        asked, known = (Units(list_crops(inputs), tracklets) for inputs in (queries, gallery))
        if tracklets:
            check_tracklets([*asked.items, *known.items])
        if index is not None and not all(isinstance(item, Crop) for item in known.items):
            raise ValueError("An index keeps the features of files, not of images in memory.")
        reader = reader or self.reader([*asked.items, *known.items])
        fitted, by_match = self._fitted(known.sampled(), reader, index)
        rows, wanted = asked.pooled(fitted._rows(asked.sampled(), reader))
        columns, stored = known.pooled(by_match)
        wanted, stored = wanted.to(self.device), stored.to(self.device)
        ruled_out, rankings = asked.ruled_out(known), {}
        depth = min(top + max(map(len, ruled_out.values()), default=0), len(stored))
        for band in row_blocks(len(wanted), len(stored)):
            scores, nearest = (wanted[band] @ stored.T).clamp_(-1, 1).topk(depth)
            for i, values, found in zip(rows[band], scores.tolist(), nearest.tolist(), strict=True):
                pairs = zip((columns[column] for column in found), values, strict=True)
                barred = ruled_out.get(asked.unit_of[i], ())
                rankings[asked.key(i)] = [
                    (known.key(j), score)
                    for j, score in pairs
                    if score >= min_similarity and known.unit_of[j] not in barred
                ][:top]
        return rankings

    def cluster(
        self,
        inputs: Inputs,
        radii: Sequence[float] | None = None,
        k1: int | None = None,
        cameras: Sequence[int] | None = None,
        reader: Reader | None = None,
        *,
        tracklets: bool | None = None,
    ) -> dict[float, np.ndarray]:
        """Return, for each eps in ``radii``, each crop's identity: from 0 by falling size, or -1.

        The settings that neither the arguments nor the model's config give are chosen from the
        data.

        Args:
            cameras: One for each crop. Default: those that the data gives, or none.
            tracklets: Link whole tracklets, and never two that a camera saw at the same time. One
                that is linked to no other is an identity too. Default: if the data has any.
        """
        from mmext_spcl.apis.grouping import group  # numba and scipy are slow to import

        items = list_crops(inputs)
        if cameras is not None and len(cameras) != len(items):
            raise ValueError(f"There are {len(items)} crops, but {len(cameras)} cameras.")
        if tracklets:
            check_tracklets(items)
        units = Units(items, tracklets is not False and any(map(tracklet_of, items)))
        reader = reader or self.reader(items)
        rows = self._fitted(units.sampled(), reader)[1]
        trained = self.settings.get("clustering") or {}
        chosen = {key: value for key, value in trained.items() if key in self._chosen}
        chosen |= dict(k1=k1) if k1 else {}
        return group(units, rows, cameras, trained, chosen, radii, self.device)

    def export(self, path: Path) -> float:
        """Write the embedder as ONNX: ``images`` to unit ``features``."""
        network, notes = Normalised(self.model, self.preprocessor), self.settings["pipeline"]
        inputs = dict(images=self.random_images())
        return export_onnx(network, inputs, "features", path, resize_notes(notes))

    def _config(self, weights: StrPath | None, checkpoint: Any) -> dict[str, Any]:
        if self._backbone:
            return untrained_config(self._backbone)
        return super()._config(weights, checkpoint)

    def _initialise(self, model: Any) -> None:
        backbone = model.backbone
        backbone.init_weights()
        if not getattr(backbone, "is_loaded", "Pretrained" in str(vars(backbone).get("init_cfg"))):
            raise ValueError("This model would run on random weights: give it a checkpoint.")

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

    def _fitted(
        self, items: Sequence[Item], reader: Reader, index: Path | None = None
    ) -> tuple["ReIDInferencer", Rows]:
        """Return the model to use with ``items``, and their features.

        An untrained model gives a whitened copy that shares its network. ``index`` then keeps the
        features from before whitening, which stay valid when the gallery changes.
        """
        if not self.needs_whitening:
            return self, self._rows(items, reader, index)
        fitted = copy.copy(self)
        if self._takes_shape:
            resize, pack = self.settings["pipeline"]
            resize = dict(resize, scale=size_for(items, reader)[::-1])
            fitted.settings = dict(self.settings, pipeline=[resize, pack])
            fitted.pipeline = copy.deepcopy(self.pipeline)
            fitted.pipeline[0].scale = resize["scale"]
        rows = fitted._rows(items, reader, index)
        fitted.model = Embedder(self.model.backbone, self.model.neck, bn_group_size=None).eval()
        fitted.needs_whitening = False
        whitening, plain = fitted.model.blend.whitening, _stacked(rows).to(self.device)
        whitening.fit(plain)
        return fitted, dict(zip(rows, whitening(plain).cpu(), strict=True))

    def _rows(
        self,
        items: Sequence[Item],
        reader: Reader,
        index: Path | None = None,
        batch_size: int | None = None,
    ) -> Rows:
        embed = partial(self._embed, reader=reader, batch_size=batch_size)
        rows = (
            dict(embed(items))
            if index is None
            else indexed_features(index, self._fingerprint(), items, reader.rendering, embed)
        )
        if not rows:
            reader.kept([])  # raises, naming the bad files
        return rows

    def _embed(
        self, items: Sequence[Item], reader: Reader, batch_size: int | None
    ) -> Iterator[tuple[int, Tensor]]:
        options = dict(batch_size=batch_size, reader=reader, read=cutting(reader, items))
        return self.embedded(items, Embedder.__call__, source=source_of, **options)

    def _fingerprint(self) -> str:
        digest = hashlib.sha256(json.dumps(self.settings, sort_keys=True).encode())
        for tensor in self.model.state_dict().values():
            digest.update(tensor.cpu().numpy().tobytes())
        if self.precision != "fp32":
            digest.update(self.precision.encode())
        return digest.hexdigest()


def _stacked(rows: Rows) -> Tensor:
    return torch.stack([*rows.values()])
