"""Class-wise mIoU and FB-IoU."""

import numpy as np
from torch import Tensor

from mmext.data.masks import IGNORE


def overlap(predicted: Tensor, truth: Tensor) -> np.ndarray:
    """Count [[intersection, union] of the background, the same of the foreground]."""
    valid = truth != IGNORE
    sides = [((predicted == side) & valid, truth == side) for side in (0, 1)]
    return np.array([[int((a & b).sum()), int((a | b).sum())] for a, b in sides])


def iou(overlaps: np.ndarray) -> np.ndarray:
    """Return background and foreground IoU in percent, from (episodes, 2, 2) summed counts."""
    intersections, unions = overlaps.sum(0).T
    return 100 * intersections / np.maximum(unions, 1)
