"""The toolboxes' loading transforms, through our readers."""

from typing import Any

import numpy as np
from mmengine.registry import TRANSFORMS

from mmext.data.images import read_image
from mmext.data.masks import IGNORE, read_label_map


@TRANSFORMS.register_module()
class LoadPicture:
    """``LoadImageFromFile`` through ``read_image``, which names a damaged or oversized file."""

    def __call__(self, results: dict[str, Any]) -> dict[str, Any]:
        image = read_image(results["img_path"])
        height, width = image.shape[:2]
        if (results.get("height", height), results.get("width", width)) != (height, width):
            raise ValueError(
                f"{results['img_path']} is {width}x{height} when upright, but its annotations "
                f"are for {results['width']}x{results['height']}."
            )
        results.update(img=image, img_shape=image.shape[:2], ori_shape=image.shape[:2])
        return results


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
