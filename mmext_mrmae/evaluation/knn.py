"""kNN accuracy of a model in pre-training."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from mmengine.evaluator import BaseMetric
from mmpretrain.registry import METRICS

from mmext_mrmae.core.probes import accuracy, knn_predict


@METRICS.register_module()
class KNNAccuracy(BaseMetric):
    """Top-1 accuracy in percent, from ``MRMAE``'s features of a ``KNNDataset``."""

    default_prefix = "knn"

    def __init__(self, k: int = 20, temperature: float = 0.07, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.k = k
        self.temperature = temperature

    def process(self, data_batch: Any, data_samples: Sequence[dict[str, Any]]) -> None:
        # As arrays: a pickled tensor row would carry its whole batch to the first rank.
        self.results.extend(
            (sample["feature"].float().cpu().numpy(), int(sample["gt_label"]), sample["is_query"])
            for sample in data_samples
        )

    def compute_metrics(self, results: list[tuple[np.ndarray, int, bool]]) -> dict[str, float]:
        features, labels, is_query = (
            torch.from_numpy(np.array(column)) for column in zip(*results, strict=True)
        )
        predictions = knn_predict(
            features[is_query], features[~is_query], labels[~is_query], self.k, self.temperature
        )
        return {"top1": accuracy(predictions, labels[is_query])}
