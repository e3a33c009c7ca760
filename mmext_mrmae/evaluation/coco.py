"""COCO's scores on annotations in any format. It needs mmdet."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from mmdet.datasets.api_wrappers import COCO
from mmdet.evaluation import CocoMetric
from mmdet.registry import METRICS

from mmext.data.annotations import Annotations
from mmext.data.annotations.objects import class_name
from mmext.data.annotations.shapes import corners
from mmext_mrmae.datasets.coco import read_source


@METRICS.register_module()
class NamedCocoMetric(CocoMetric):
    """mmdet's metric, on the objects, classes and images of the ``NamedCocoDataset`` under test."""

    _coco_api: Any
    _category_ids: list[int] | None = None

    def process(self, data_batch: Any, data_samples: Sequence[dict[str, Any]]) -> None:
        if self._coco_api is None:
            self._coco_api = COCO()  # tells mmdet that the samples need not carry the truth
        super().process(data_batch, data_samples)

    def compute_metrics(
        self, results: list[tuple[dict[str, Any], dict[str, Any]]]
    ) -> dict[str, float]:
        if self._category_ids is None:
            found = read_source(**self.dataset_meta["source"])
            ids = _category_ids(found, [*map(class_name, self.dataset_meta["classes"])])
            self._category_ids = list(ids.values())
            self._coco_api = _as_coco(found, ids)
        self.cat_ids = sorted(self._category_ids)  # as COCOeval orders its per-class results
        self.img_ids = [truth["img_id"] for truth, _ in results]
        ranks = np.searchsorted(self.cat_ids, self._category_ids)
        if not (self.format_only or any(len(found["labels"]) for _, found in results)):
            # mmdet would give no score at all.
            return {f"{kind}_mAP": 0.0 for kind in self.metrics if kind in ("bbox", "segm")}
        return super().compute_metrics(
            [(t, {**p, "labels": ranks[p["labels"]]}) for t, p in results]
        )


def _category_ids(found: Annotations, classes: Sequence[str]) -> dict[str, int]:
    """Keep a COCO file's own numbers where they serve, since the written results carry them."""
    own = {name: found.category_ids[name] for name in classes if name in found.category_ids}
    if len(set(own.values())) == len(classes):
        return own
    return {name: number for number, name in enumerate(classes, 1)}


def _as_coco(found: Annotations, category_ids: dict[str, int]) -> COCO:
    objects = [(i, o) for i in found.images for o in i.objects if o.name in category_ids]
    coco = COCO()
    coco.dataset = dict(
        info={},
        categories=[dict(id=number, name=name) for name, number in category_ids.items()],
        images=[dict(id=i.id, width=i.width, height=i.height) for i in found.images],
        annotations=[
            dict(
                id=number,
                image_id=image.id,
                category_id=category_ids[o.name],
                bbox=[o.box[0], o.box[1], o.box[2] - o.box[0], o.box[3] - o.box[1]],
                segmentation=o.outline or [corners(o.box)],
                area=o.area,
                iscrowd=int(o.crowd),
            )
            for number, (image, o) in enumerate(objects, 1)  # to COCOeval, 0 means unmatched
        ],
    )
    coco.createIndex()
    return coco
