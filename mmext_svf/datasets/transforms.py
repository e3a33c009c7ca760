"""The few-shot papers' transforms that mmseg lacks. Each acts on ``img`` and ``gt_seg_map``."""

import cv2
import numpy as np
from mmcv.transforms import BaseTransform
from mmseg.registry import TRANSFORMS

from mmext.data.masks import IGNORE
from mmext.inference.preprocessing import pair
from mmext_svf.core.canvas import MEAN_BGR, Canvas, Sample, Size, pad, scale


@TRANSFORMS.register_module()
class RandomRescale(BaseTransform):
    """Scale by a random ratio; with ``size``, relative to the scale that fits it."""

    def __init__(self, ratio_range: tuple[float, float], size: Size | None = None) -> None:
        self.ratio_range = ratio_range
        self.size = None if size is None else pair(size)

    def transform(self, results: Sample) -> Sample:
        shape = results["img"].shape[:2]
        ratio = np.random.uniform(*self.ratio_range) * min(np.divide(self.size or shape, shape))
        height, width = (max(round(side * ratio), 1) for side in shape)
        return scale(results, height, width)


@TRANSFORMS.register_module()
class RandomBlur(BaseTransform):
    def __init__(self, prob: float = 0.5, size: int = 5) -> None:
        self.prob = prob
        self.size = size

    def transform(self, results: Sample) -> Sample:
        if np.random.rand() < self.prob:
            results["img"] = cv2.GaussianBlur(results["img"], (self.size, self.size), 0)
        return results


@TRANSFORMS.register_module()
class ForegroundCrop(BaseTransform):
    """Pad evenly to ``size``, a side or (height, width), and crop at random.

    The crop is the first of ``attempts`` that holds ``keep`` of the foreground, or else the best.
    """

    def __init__(self, size: Size, keep: float = 0.85, attempts: int = 32) -> None:
        self.size = pair(size)
        self.keep = keep
        self.attempts = attempts

    def transform(self, results: Sample) -> Sample:
        rows, columns = np.maximum(np.subtract(self.size, results["img"].shape[:2]), 0)
        pad(results, (rows // 2, rows - rows // 2, columns // 2, columns - columns // 2), MEAN_BGR)
        mask = results["gt_seg_map"]
        foreground = (mask != 0) & (mask != IGNORE)
        enough, most = self.keep * np.count_nonzero(foreground), -1
        for _ in range(self.attempts):
            top, left = np.random.randint(np.subtract(mask.shape, self.size) + 1)
            window = np.s_[top : top + self.size[0], left : left + self.size[1]]
            if (kept := np.count_nonzero(foreground[window])) > most:
                most, best = int(kept), window
            if most >= enough:
                break
        return dict(results, img=results["img"][best], gt_seg_map=mask[best], img_shape=self.size)


@TRANSFORMS.register_module()
class FitToCanvas(Canvas, BaseTransform):
    """``Canvas`` as a step of a pipeline."""

    def transform(self, results: Sample) -> Sample:
        return self.fit(results)
