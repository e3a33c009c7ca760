"""The few-shot papers' transforms that mmseg lacks. Each acts on ``img`` and ``gt_seg_map``."""

from typing import Any

import cv2
import numpy as np
from mmcv.transforms import BaseTransform
from mmseg.registry import TRANSFORMS

from mmext.data.masks import IGNORE

MEAN_BGR = (104, 116, 124)
Sample = dict[str, Any]
Size = int | tuple[int, int]


def as_sample(image: np.ndarray, mask: np.ndarray, path: str | None = None) -> Sample:
    """Return what mmseg's loading transforms would."""
    shape = image.shape[:2]
    if mask.shape != shape:
        raise ValueError(f"{path} has the height and width {shape}, but its mask {mask.shape}.")
    return dict(
        img=image,
        gt_seg_map=mask,
        img_path=path,
        img_shape=shape,
        ori_shape=shape,
        seg_fields=["gt_seg_map"],
    )


@TRANSFORMS.register_module()
class RandomRescale(BaseTransform):
    """Scale by a random ratio; with ``size``, relative to the scale that fits it."""

    def __init__(self, ratio_range: tuple[float, float], size: Size | None = None) -> None:
        self.ratio_range = ratio_range
        self.size = None if size is None else _pair(size)

    def transform(self, results: Sample) -> Sample:
        shape = results["img"].shape[:2]
        ratio = np.random.uniform(*self.ratio_range) * min(np.divide(self.size or shape, shape))
        height, width = (max(round(side * ratio), 1) for side in shape)
        return _resize(results, height, width)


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
        self.size = _pair(size)
        self.keep = keep
        self.attempts = attempts

    def transform(self, results: Sample) -> Sample:
        rows, columns = np.maximum(np.subtract(self.size, results["img"].shape[:2]), 0)
        _pad(results, (rows // 2, rows - rows // 2, columns // 2, columns - columns // 2), MEAN_BGR)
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
class FitToCanvas(BaseTransform):
    """Scale to fit ``size``, a side or (height, width), and pad at the bottom and right.

    Args:
        authors_protocol: Test as the papers do: round both sides down to a multiple of 8 and pad
            with black. The prediction is then stretched as if nothing had been rounded, so it is
            slightly out of line with the picture.
    """

    def __init__(self, size: Size, authors_protocol: bool = False) -> None:
        self.size = _pair(size)
        self.authors_protocol = authors_protocol
        if authors_protocol and self.size[0] != self.size[1]:
            raise ValueError(f"The authors' protocol needs a square; got size={size}.")

    def transform(self, results: Sample) -> Sample:
        shape = results["img"].shape[:2]
        if self.authors_protocol:
            content = [max(side * self.size[0] // max(shape) // 8 * 8, 8) for side in shape]
        else:
            content = [max(round(side * min(np.divide(self.size, shape))), 1) for side in shape]
        _resize(results, content[0], content[1], self.authors_protocol)
        margins = (0, self.size[0] - content[0], 0, self.size[1] - content[1])
        _pad(results, margins, (0, 0, 0) if self.authors_protocol else MEAN_BGR)
        return dict(results, content_shape=tuple(content), authors_protocol=self.authors_protocol)


def _pair(size: Size) -> tuple[int, int]:
    return (size, size) if isinstance(size, int) else (size[0], size[1])


def _resize(results: Sample, height: int, width: int, as_authors: bool = False) -> Sample:
    # Linear sampling aliases a large photo, and plain nearest shifts a mask by half a pixel.
    shrinks = 2 * height <= len(results["img"]) and not as_authors
    for key, mode in (
        ("img", cv2.INTER_AREA if shrinks else cv2.INTER_LINEAR),
        ("gt_seg_map", cv2.INTER_NEAREST if as_authors else cv2.INTER_NEAREST_EXACT),
    ):
        results[key] = cv2.resize(results[key], (width, height), interpolation=mode)
    results["img_shape"] = (height, width)
    return results


def _pad(results: Sample, margins: tuple[int, int, int, int], colour: tuple[int, ...]) -> None:
    for key, value in (("img", colour), ("gt_seg_map", (IGNORE,))):
        results[key] = cv2.copyMakeBorder(results[key], *margins, cv2.BORDER_CONSTANT, value=value)
    results["img_shape"] = results["img"].shape[:2]
