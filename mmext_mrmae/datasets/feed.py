"""The pre-training pipeline with its JPEGs decoded, cropped, resized and flipped on the device."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from mmcv.transforms import RandomFlip
from mmpretrain.datasets import BaseDataset
from mmpretrain.datasets.transforms import PackInputs, RandomResizedCrop
from torch import Tensor
from torch.utils.data import DataLoader

from mmext.compat import DECODES_JPEGS_IN_BATCHES
from mmext.data.jpegs import Jpeg, PlainJpegs, decode_jpegs
from mmext.data.resampling import cut_out, resize
from mmext.engine.feeds import (
    Feed,
    Unfit,
    feed_for,
    free_bytes,
    require_shipped,
    steps_of,
    with_pipeline,
)
from mmext.engine.transforms import LoadPicture, blank_image


class _Plan(NamedTuple):
    """
    Attributes:
        shape: The image's height and width as it is stored, which ``box`` refers to.
        box: Top, left, height and width.
        mirrored: Whether the crop's rows, and its columns, are reversed once it is transposed.
    """

    file: Any
    shape: tuple[int, int]
    box: tuple[int, ...]
    transposed: bool
    mirrored: tuple[bool, bool]

    @classmethod
    def of(cls, jpeg: Jpeg, box: Sequence[int], flipped: bool) -> "_Plan":
        """Carry a box in the upright image back through the EXIF orientation."""
        transposed, rows, columns = jpeg.turn > 4, jpeg.turn in (3, 4, 7, 8), jpeg.turn % 4 > 1
        top, left, height, width = map(int, box)
        if rows:
            top = jpeg.upright_shape[0] - top - height
        if columns:
            left = jpeg.upright_shape[1] - left - width
        stored = (left, top, width, height) if transposed else (top, left, height, width)
        return cls(jpeg.content, jpeg.shape, stored, transposed, (rows, columns != flipped))


class _Planner:
    """Draws what the pipeline would, and gives a ``_Plan`` in place of a plain JPEG's pixels."""

    def __init__(self, dataset: BaseDataset) -> None:
        self.pipeline = dataset.pipeline
        self.load, self.crop, self.flip, self.pack = steps_of(
            self.pipeline, LoadPicture, RandomResizedCrop, RandomFlip, PackInputs
        )
        require_shipped(
            not self.load.to_float32
            and (self.crop.backend, self.crop.interpolation) == ("pillow", "bicubic")
            and self.flip.direction == "horizontal"
        )
        self.jpegs = PlainJpegs(len(dataset))

    def __call__(self, results: dict[str, Any]) -> dict[str, Any]:
        jpeg = self.jpegs.read(results["img_path"], results["sample_idx"])
        if jpeg is None:
            return self.pipeline(results)
        results = self.load.accept(results, blank_image(*jpeg.upright_shape))
        box = self.crop.rand_crop_params(results["img"])
        results = self.flip(dict(results, img=blank_image(1, 1), img_shape=(*self.crop.scale, 3)))
        del results["img"]
        return dict(self.pack(results), inputs=_Plan.of(jpeg, box, results["flip"]))


@feed_for.register(BaseDataset)
class PhotoFeed(Feed):
    """Any other file than a plain JPEG goes through the whole pipeline in a worker."""

    summary = "JPEGs are decoded and augmented on the device."
    decodes = True

    def __init__(self, dataset: BaseDataset, loader: DataLoader, device: torch.device) -> None:
        require_shipped(type(dataset).__getitem__ is BaseDataset.__getitem__)
        planner = _Planner(dataset)
        if device.type == "cuda" and not DECODES_JPEGS_IN_BATCHES:
            raise Unfit("decoding batches on a GPU needs torchvision 0.19")
        super().__init__(with_pipeline(dataset, planner), device)
        self.size = tuple(planner.crop.scale)
        self.most_pixels = free_bytes(device) // 1024  # which take up to 3% of that memory

    def finish(self, inputs: list[Any]) -> Tensor:
        images = torch.empty(len(inputs), *self.size, 3, dtype=torch.uint8, device=self.device)
        plans = {place: plan for place, plan in enumerate(inputs) if isinstance(plan, _Plan)}
        for places in _groups(plans, self.most_pixels):
            images[places] = self._render([plans[place] for place in places])
        if places := [place for place in range(len(inputs)) if place not in plans]:
            images[places] = torch.stack([inputs[place] for place in places]).permute(0, 2, 3, 1)
        return images.permute(0, 3, 1, 2)

    def _render(self, plans: Sequence[_Plan]) -> Tensor:
        boxes = np.array([plan.box for plan in plans])
        canvases = cut_out(decode_jpegs([plan.file for plan in plans], self.device), boxes)
        shapes = boxes[:, 2:]
        if plans[0].transposed:
            canvases, shapes = canvases.transpose(1, 3), shapes[:, ::-1]
        mirrored = np.array([plan.mirrored for plan in plans])
        # A step switches TF32 on and off meanwhile, so fp32 would not give repeatable results.
        dtype = torch.float16 if canvases.is_cuda else torch.float32
        return resize(canvases, shapes, mirrored, self.size, dtype).flip(-1)  # to BGR


def _groups(plans: dict[int, _Plan], most_pixels: int) -> Iterator[list[int]]:
    """Yield the places of images that are resized together, on canvases of the largest's size."""
    for transposed in (False, True):
        sides = {at: max(plan.shape) for at, plan in plans.items() if plan.transposed == transposed}
        places = sorted(sides, key=lambda at: -sides[at])
        while places:
            count = max(most_pixels // sides[places[0]] ** 2, 1)
            yield places[:count]
            places = places[count:]
