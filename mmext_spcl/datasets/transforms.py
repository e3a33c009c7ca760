"""The steps of SpCL's pipeline that the toolboxes lack."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from mmcv.transforms import BaseTransform
from mmdet.datasets.transforms import PackReIDInputs
from mmdet.registry import TRANSFORMS

_SAMPLE_KEYS = (
    "box",
    "camera",
    "identity",
    "is_gallery",
    "is_query",
    "is_source",
    "memory_row",
    "peer_rows",
    "tracklet",
)


@TRANSFORMS.register_module()
class ReIDRandomErasing(BaseTransform):
    """Random erasing as SpCL has it. mmpretrain's draws other shapes, and clips them.

    Args:
        fill: BGR. The default normalises to ImageNet's mean, which the authors' code writes
            into the already normalised image.
    """

    def __init__(self, prob: float = 0.5, fill: Sequence[int] = (127, 142, 152)) -> None:
        self.prob = prob
        self.fill = fill

    def draw(self, height: int, width: int) -> tuple[int, int, int, int]:
        """Return the top, bottom, left and right of the box to erase, which may be empty."""
        for _ in range(100 if np.random.rand() < self.prob else 0):
            area = np.random.uniform(0.02, 0.4) * height * width
            aspect = np.random.uniform(0.3, 1 / 0.3)
            rows, columns = round(math.sqrt(area * aspect)), round(math.sqrt(area / aspect))
            if rows < height and columns < width:
                top, left = np.random.randint([height - rows + 1, width - columns + 1])
                return top, top + rows, left, left + columns
        return 0, 0, 0, 0

    def transform(self, results: dict[str, Any]) -> dict[str, Any]:
        top, bottom, left, right = self.draw(*results["img"].shape[:2])
        if bottom:
            results["img"] = results["img"].copy()
            results["img"][top:bottom, left:right] = self.fill
        return results


def reid_fields(results: dict[str, Any]) -> dict[str, Any]:
    return {key: results[key] for key in _SAMPLE_KEYS if key in results}


@TRANSFORMS.register_module()
class PackReIDImage(PackReIDInputs):
    """Packs one (C, H, W) image with its re-ID fields.

    mmdet's packer adds a leading axis, with which its preprocessor skips the BGR-to-RGB swap.
    """

    def __init__(self) -> None:
        self.meta_keys = ("img_path", "ori_shape")

    def transform(self, results: dict[str, Any]) -> dict[str, Any]:
        packed = super().transform(results)
        packed["inputs"] = packed["inputs"][0]
        packed["data_samples"].set_metainfo(reid_fields(results))
        return packed
