"""mmseg's loading of masks, through our reader."""

from typing import Any

import numpy as np
from mmengine.registry import TRANSFORMS

from mmext.data.masks import IGNORE, read_label_map


@TRANSFORMS.register_module()
class LoadLabelMap:
    """mmseg's ``LoadAnnotations`` through ``read_label_map``, which checks and turns a mask.

    Attributes:
        highest: The highest value that a mask may hold, ``IGNORE`` aside.
    """

    highest = IGNORE - 1

    def __call__(self, results: dict[str, Any]) -> dict[str, Any]:
        labels = np.arange(256, dtype=np.uint8)
        if results["reduce_zero_label"]:
            labels[:IGNORE] -= 1
        renamed = np.array(
            [(results.get("label_map") or {}).get(i, i) for i in labels.tolist()], np.uint8
        )
        mask = read_label_map(results["seg_map_path"], results["img_path"], self.highest)
        return dict(results, gt_seg_map=renamed[mask], seg_fields=["gt_seg_map"])


def fit_label_maps(dataset: Any) -> None:
    """Tell the ``LoadLabelMap`` in a data set's pipeline, if any, what its masks may hold."""
    for step in getattr(getattr(dataset, "pipeline", None), "transforms", ()):
        if isinstance(step, LoadLabelMap) and dataset.label_map is None:
            step.highest = len(dataset.metainfo["classes"]) - (not dataset.reduce_zero_label)
