"""Bringing an image with its mask to the model's input, and a prediction back to its size."""

from collections.abc import Sequence
from typing import Any

import cv2
import numpy as np
from torch import Tensor
from torch.nn import functional as F

from mmext.data.masks import IGNORE
from mmext.inference.preprocessing import Normaliser, pair
from mmext_svf.core.matching import resize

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


class Canvas:
    """Scale to fit ``size``, a side or (height, width), and pad at the bottom and right.

    Args:
        authors_protocol: Test as the papers do: round both sides down to a multiple of 8 and pad
            with black. The prediction is then stretched as if nothing had been rounded, so it is
            slightly out of line with the image.
    """

    def __init__(self, size: Size, authors_protocol: bool = False) -> None:
        self.size = pair(size)
        self.resize_method = (
            "cv2 bilinear" + ("" if authors_protocol else ", or area at half the size or less")
        ) + "; keep the shape, and pad at the bottom and right"
        self.authors_protocol = authors_protocol
        if authors_protocol and self.size[0] != self.size[1]:
            raise ValueError(f"The authors' protocol needs a square; got size={size}.")

    def fit(self, results: Sample) -> Sample:
        shape = results["img"].shape[:2]
        if self.authors_protocol:
            content = [max(side * self.size[0] // max(shape) // 8 * 8, 8) for side in shape]
        else:
            content = [max(round(side * min(np.divide(self.size, shape))), 1) for side in shape]
        scale(results, content[0], content[1], self.authors_protocol)
        margins = (0, self.size[0] - content[0], 0, self.size[1] - content[1])
        pad(results, margins, (0, 0, 0) if self.authors_protocol else MEAN_BGR)
        return dict(results, content_shape=tuple(content), authors_protocol=self.authors_protocol)


class EpisodeNormaliser(Normaliser):
    """To RGB, by default in ImageNet's normalisation."""

    def __init__(
        self,
        mean: Sequence[float] = (123.675, 116.28, 103.53),
        std: Sequence[float] = (58.395, 57.12, 57.375),
        **bases: Any,
    ) -> None:
        super().__init__(mean, std, True, **bases)


def off_canvas(
    planes: Tensor, size: Sequence[int], content: Sequence[int], authors_protocol: bool = False
) -> Tensor:
    """Undo ``Canvas.fit`` on (N, C, H, W) maps: an image of ``size`` filled ``content``."""
    if authors_protocol:
        return resize(planes, [max(size)] * 2)[..., : size[0], : size[1]]
    return F.interpolate(planes[..., : content[0], : content[1]], tuple(size), mode="bilinear")


def scale(results: Sample, height: int, width: int, as_authors: bool = False) -> Sample:
    # Linear sampling aliases a large photo, and plain nearest shifts a mask by half a pixel.
    shrinks = 2 * height <= len(results["img"]) and not as_authors
    for key, mode in (
        ("img", cv2.INTER_AREA if shrinks else cv2.INTER_LINEAR),
        ("gt_seg_map", cv2.INTER_NEAREST if as_authors else cv2.INTER_NEAREST_EXACT),
    ):
        results[key] = cv2.resize(results[key], (width, height), interpolation=mode)
    results["img_shape"] = (height, width)
    return results


def pad(results: Sample, margins: tuple[int, int, int, int], colour: tuple[int, ...]) -> None:
    for key, value in (("img", colour), ("gt_seg_map", (IGNORE,))):
        results[key] = cv2.copyMakeBorder(results[key], *margins, cv2.BORDER_CONSTANT, value=value)
    results["img_shape"] = results["img"].shape[:2]
