"""COCO-format data and scores in which classes are known by name. It needs mmdet."""

import logging
from collections.abc import Sequence
from typing import Any

import numpy as np
from mmdet.datasets import CocoDataset
from mmdet.datasets.api_wrappers import COCO
from mmdet.evaluation import CocoMetric
from mmdet.registry import DATASETS, METRICS
from mmengine.logging import print_log

from mmext.messages import name_some


class _ByName(COCO):
    def get_cat_ids(self, cat_names: Sequence[str]) -> list[int]:
        ids = {category["name"]: number for number, category in self.cats.items()}
        if len(ids) < len(self.cats):
            raise ValueError("Two categories in the annotations have the same name; merge them.")
        if unknown := [name for name in cat_names if name not in ids]:
            raise ValueError(
                f"classes names {name_some(unknown)}, but the annotations have {name_some(ids)}."
            )
        if unused := [n for n in ids if n not in cat_names and self.catToImgs[ids[n]]]:
            message = f"Not in classes, so treated as background: {name_some(unused)}"
            print_log(message, "current", logging.WARNING)
        return [ids[name] for name in cat_names]


@DATASETS.register_module()
class NamedCocoDataset(CocoDataset):
    """COCO-format data whose labels follow the order of ``classes``, by default COCO's.

    mmdet's own follows the file's order, and passes over a misspelt name.
    """

    COCOAPI = _ByName

    def __init__(self, classes: Sequence[str] | str | None = None, **kwargs: Any) -> None:
        names = (classes,) if isinstance(classes, str) else tuple(map(str, classes or ()))
        super().__init__(
            metainfo=dict(classes=names, palette="random") if names else None, **kwargs
        )
        self._metainfo["ann_file"] = self.ann_file

    def load_data_list(self) -> list[dict[str, Any]]:
        rows = super().load_data_list()
        for row in rows:
            if not all(instance.get("mask") for instance in row["instances"]):
                raise ValueError(
                    f"An object in {row['img_path']} has no segmentation, which Mask R-CNN needs."
                )
        return rows


@METRICS.register_module()
class NamedCocoMetric(CocoMetric):
    """mmdet's metric, on the file, classes and pictures of the ``NamedCocoDataset`` under test."""

    _coco_api: Any

    def process(self, data_batch: Any, data_samples: Sequence[dict[str, Any]]) -> None:
        if self._coco_api is None:
            self._coco_api = _ByName(self.dataset_meta["ann_file"])
        super().process(data_batch, data_samples)

    def compute_metrics(
        self, results: list[tuple[dict[str, Any], dict[str, Any]]]
    ) -> dict[str, float]:
        ids = self._coco_api.get_cat_ids(self.dataset_meta["classes"])
        self.cat_ids = sorted(ids)  # as COCOeval orders its per-class results
        self.img_ids = [truth["img_id"] for truth, _ in results]
        ranks = np.searchsorted(self.cat_ids, ids)
        return super().compute_metrics(
            [(t, {**p, "labels": ranks[p["labels"]]}) for t, p in results]
        )
