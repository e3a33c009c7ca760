"""Re-ID scores with the camera rule, which mmdet's own metric lacks."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from mmdet.registry import METRICS
from mmengine.evaluator import BaseMetric

from mmext.data.crops import Crop
from mmext_spcl.core.drawing import draw_rankings
from mmext_spcl.core.retrieval import evaluate_retrieval


@dataclass
class _Embedded:
    feature: np.ndarray  # a pickled tensor row would carry its whole batch to the first rank
    identity: int
    camera: int
    crop: Crop
    is_query: bool
    is_gallery: bool


@METRICS.register_module()
class RetrievalMetric(BaseMetric):
    """mAP, R1, R5, R10 and mINP in percent, and the number of skipped queries.

    Args:
        rerank: Apply k-reciprocal re-ranking.
        picture: Where to save the ten nearest images of a few queries, before re-ranking.
    """

    default_prefix = "reid"

    def __init__(self, rerank: bool = False, picture: str | None = None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.rerank = rerank
        self.picture = picture

    def process(self, data_batch: Any, data_samples: Sequence[dict[str, Any]]) -> None:
        self.results.extend(
            _Embedded(
                sample["pred_feature"].cpu().numpy(),
                int(sample["gt_label"]["label"]),
                sample["camera"],
                Crop(sample["img_path"], box=sample.get("box")),
                sample["is_query"],
                sample["is_gallery"],
            )
            for sample in data_samples
        )

    def compute_metrics(self, results: list[_Embedded]) -> dict[str, float]:
        queries = [item for item in results if item.is_query]
        gallery = [item for item in results if item.is_gallery]
        columns = [
            torch.from_numpy(np.array([getattr(item, field) for item in items]))
            for field in ("feature", "identity", "camera")
            for items in (queries, gallery)
        ]
        device = "cuda" if torch.cuda.is_available() else "cpu"
        scores = evaluate_retrieval(*(x.to(device) for x in columns), rerank=self.rerank)
        if self.picture:
            shown = queries[:: -(-len(queries) // 8)]
            Path(self.picture).parent.mkdir(parents=True, exist_ok=True)
            rows = [(query.crop, _nearest(query, gallery, columns[1].numpy())) for query in shown]
            draw_rankings(rows).save(self.picture)
        skipped = scores.pop("skipped_queries")
        return {**{name: 100 * value for name, value in scores.items()}, "skipped_queries": skipped}


def _nearest(
    query: _Embedded, gallery: list[_Embedded], features: np.ndarray
) -> list[tuple[Crop, bool]]:
    ranked = (gallery[i] for i in np.argsort(-(features @ query.feature)))
    return [
        (item.crop, item.identity == query.identity)
        for item in ranked
        if (item.identity, item.camera) != (query.identity, query.camera)
    ][:10]
