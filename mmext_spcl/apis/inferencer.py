"""Embedding, searching and grouping crops with a trained SpCL model."""

import hashlib
import json
from collections.abc import Iterator, Sequence
from dataclasses import fields, replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from mmext.data.reader import Reader
from mmext.inference import Inferencer, Inputs, Pictures, list_inputs, list_pictures
from mmext.io.checkpoints import read_checkpoint, write_export
from mmext.onnx import Normalised, export_onnx
from mmext_spcl.core.clustering import Clustering
from mmext_spcl.core.neighbours import row_blocks
from mmext_spcl.core.norms import source_domain
from mmext_spcl.datasets.base import named_cameras

Ranking = list[tuple[Path, float]]
"""Gallery pictures with their cosine similarity, the nearest first."""


class ReIDInferencer(Inferencer):
    scope = "mmdet"
    model_types = ("SpCL",)

    def __call__(
        self, inputs: Inputs, batch_size: int = 64, reader: Reader | None = None
    ) -> Tensor:
        """Return (images, C) unit features on the CPU, in the order of ``list_inputs``."""
        images = list_inputs(inputs)
        reader = reader or self.reader(images)
        rows = [*self._embed(images, batch_size, reader)]
        reader.kept(images)  # names the bad files if there are no others
        return torch.stack(rows)

    def search(
        self, queries: Pictures, gallery: Pictures, top: int = 10, index: Path | None = None
    ) -> dict[Path, Ranking]:
        """Rank the gallery for each query. A query is never its own match.

        Args:
            index: A safetensors file that keeps the gallery's features. Only new and changed
                pictures are embedded again, or all of them if the model has changed.
        """
        if top < 1:
            raise ValueError(f"top must be positive; got {top}.")
        asked, known = list_pictures(queries), list_pictures(gallery)
        wanted = self(asked).to(self.device)
        stored = (self(known) if index is None else self._indexed(known, index)).to(self.device)
        rankings = {}
        for band in row_blocks(len(asked), len(known)):
            scores, nearest = (wanted[band] @ stored.T).topk(min(top + 1, len(known)))
            for query, row, columns in zip(
                asked[band], scores.tolist(), nearest.tolist(), strict=True
            ):
                pairs = ((known[j], score) for j, score in zip(columns, row, strict=True))
                rankings[query] = [pair for pair in pairs if not pair[0].samefile(query)][:top]
        return rankings

    def cluster(
        self,
        inputs: Pictures,
        radii: Sequence[float] | None = None,
        k1: int | None = None,
        cameras: Sequence[int] | None = None,
    ) -> dict[float, np.ndarray]:
        """Return, for each radius, each picture's identity: from 0 by falling size, or -1 if alone.

        The distance, the radius and ``k1`` default to those that the model was trained with.
        Training's self-paced filter is not applied, since it dissolves a tenth of any clustering.

        Args:
            cameras: One for each picture. Default: those in names like Market-1501's, or none.
        """
        paths, given = list_pictures(inputs), self.settings.get("clustering") or {}
        trained = Clustering(
            **{f.name: given[f.name] for f in fields(Clustering) if f.name in given}
        )
        radii, k1 = radii or [trained.eps], k1 or trained.k1
        unfiltered = replace(
            trained, eps_gap=0, k1=k1, k2=min(k1, trained.k2), independence=False, compactness=False
        )
        features = self(paths).to(self.device)
        known = named_cameras(paths) if cameras is None else cameras
        results = unfiltered.labels(unfiltered.neighbourhoods(features, known), radii)
        numbered = {}
        for radius, result in zip(radii, results, strict=True):
            labels = result.labels.cpu().numpy()
            sizes = np.bincount(labels)
            ranks = np.argsort(-sizes, kind="stable").argsort()
            numbered[radius] = np.where(sizes[labels] > 1, ranks[labels], -1)
        return numbered

    def export(self, path: Path) -> float:
        """Write the embedder as ONNX: ``images`` to unit ``features``."""
        with source_domain(self.model, self.model.test_domain == "source"):
            inputs = dict(images=self.random_images())
            return export_onnx(Normalised(self.model), inputs, "features", path, {})

    def _indexed(self, paths: list[Path], index: Path) -> Tensor:
        model = self._fingerprint()
        stats = ((path.resolve(), path.stat()) for path in paths)
        stamps = [f"{s.st_size} {s.st_mtime_ns} {s.st_ctime_ns} {path}" for path, s in stats]
        rows: dict[str, Tensor] = {}
        if index.is_file() and (saved := read_checkpoint(index))["meta"].get("model") == model:
            names = json.loads(saved["state_dict"]["files"].numpy().tobytes())
            rows = dict(zip(names, saved["state_dict"]["features"], strict=True))
        saved_stamps = set(rows)
        rows = {stamp: rows[stamp] for stamp in stamps if stamp in rows}
        new = {stamp: path for stamp, path in zip(stamps, paths, strict=True) if stamp not in rows}
        try:
            for stamp, feature in zip(new, self._embed(list(new.values())), strict=True):
                rows[stamp] = feature
        finally:  # a damaged picture or an interrupt loses no finished work
            if rows and rows.keys() != saved_stamps:
                files = torch.frombuffer(bytearray(json.dumps([*rows]).encode()), dtype=torch.uint8)
                features = torch.stack([*rows.values()])
                write_export(index, dict(features=features, files=files), dict(model=model))
        return torch.stack([rows[stamp] for stamp in stamps])

    @torch.no_grad()
    def _embed(
        self, paths: list[Path], batch_size: int = 64, reader: Reader | None = None
    ) -> Iterator[Tensor]:
        for batch in self.batches(paths, batch_size, reader):
            samples = self.model.predict(batch["inputs"])
            yield from torch.stack([sample.pred_feature for sample in samples]).cpu()

    def _fingerprint(self) -> str:
        digest = hashlib.sha256(json.dumps(self.settings.to_dict(), sort_keys=True).encode())
        for name, tensor in self.model.state_dict().items():
            if not name.startswith("memory."):
                digest.update(tensor.cpu().numpy().tobytes())
        return digest.hexdigest()
