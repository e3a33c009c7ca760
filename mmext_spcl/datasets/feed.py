"""SpCL's pipeline on resized crops that the device keeps."""

from typing import Any, NamedTuple

import numpy as np
import torch
from mmdet.datasets.transforms import RandomFlip, Resize
from mmdet.structures import ReIDDataSample
from mmpretrain.datasets.transforms import RandomCrop
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from mmext.engine.feeds import (
    Feed,
    feed_for,
    free_bytes,
    require_shipped,
    steps_of,
    with_pipeline,
)
from mmext.engine.transforms import LoadPicture, blank_image
from mmext.progress import with_progress
from mmext_spcl.datasets.cutting import LoadCrop
from mmext_spcl.datasets.domains import SpCLDataset
from mmext_spcl.datasets.transforms import PackReIDImage, ReIDRandomErasing, reid_fields

_SHARE = 1 / 8
"""Of the device's free memory, at most, for the crops. The step needs the rest."""


class _Plan(NamedTuple):
    """The shift that padding and cropping make, and the edges of the erased box."""

    flipped: bool
    down: int
    right: int
    erased_top: int
    erased_bottom: int
    erased_left: int
    erased_right: int


class _Planner:
    """Draws what the pipeline would, and gives a ``_Plan`` in place of the pixels."""

    def __init__(self, dataset: SpCLDataset) -> None:
        load = LoadCrop if isinstance(dataset.pipeline.transforms[0], LoadCrop) else LoadPicture
        augmentations = (RandomFlip, RandomCrop, ReIDRandomErasing)
        loading, resize, self.flip, self.crop, self.erasing, _ = steps_of(
            dataset.pipeline, load, Resize, *augmentations, PackReIDImage
        )
        kept_loading, kept_resize, _ = steps_of(
            dataset.memory_pipeline, load, Resize, PackReIDImage
        )
        self.size = tuple(self.crop.crop_size)
        require_shipped(
            not (loading.to_float32 or kept_loading.to_float32 or resize.keep_ratio)
            and vars(resize) == vars(kept_resize)
            and tuple(resize.scale or ()) == self.size[::-1]
            and self.flip.direction == "horizontal"
            and isinstance(self.crop.padding, int)
            and self.crop.pad_val == 0
        )

    def __call__(self, results: dict[str, Any]) -> dict[str, Any]:
        (height, width), margin = self.size, self.crop.padding
        flipped = self.flip(dict(img=blank_image(1, 1)))["flip"]
        padded = blank_image(height + 2 * margin, width + 2 * margin)
        top, left, _, _ = self.crop.rand_crop_params(padded)
        plan = _Plan(flipped, top - margin, left - margin, *self.erasing.draw(height, width))
        # Without the unused label, which the preprocessor would handle sample by sample.
        sample = ReIDDataSample(metainfo=dict(reid_fields(results), img_path=results["img_path"]))
        return dict(inputs=plan, data_samples=sample)


class _Plans(Dataset):
    def __init__(self, dataset: SpCLDataset, planner: _Planner) -> None:
        self.dataset = with_pipeline(dataset, planner)

    def __getitem__(self, index: int) -> dict[str, Any]:
        sample = self.dataset[index]
        return dict(sample, inputs=(int(index), *map(int, sample["inputs"])))


class CropFeed(Feed):
    """Reads each crop once. The workers then only draw numbers."""

    crops: Tensor

    def __init__(self, plans: _Plans, crops: Tensor, fill: Any) -> None:
        super().__init__(plans, crops.device)
        self.crops = crops.permute(0, 3, 1, 2)
        self.summary = (
            f"The device keeps the {len(crops)} resized crops ({crops.nbytes / 2**30:.1f} GB), "
            "and augments them."
        )
        self._lines = crops.flatten(2)
        self._fill = crops.new_tensor(fill).expand(crops.shape[2], 3).flatten()
        if crops.is_cuda:  # ``finish`` reads them on another stream
            torch.cuda.synchronize(crops.device)

    def finish(self, inputs: list[Any]) -> Tensor:
        height, width = self.crops.shape[2:]
        plans = torch.tensor(inputs, device=self.device)
        index, flipped, down, right, top, bottom, first, last = plans.T[..., None]
        rows = torch.arange(height, device=self.device)
        values = torch.arange(3 * width, device=self.device)  # of a row, three to a pixel
        columns = values // 3
        y, x = rows + down, columns + right
        near_y, near_x = y.clamp(0, height - 1), x.clamp(0, width - 1)
        sources = 3 * torch.where(flipped > 0, width - 1 - near_x, near_x) + values % 3
        images = self._lines[index, near_y].gather(2, sources[:, None].expand(-1, height, -1))
        images *= _box(y == near_y, x == near_x)
        erased = _box((top <= rows) & (rows < bottom), (first <= columns) & (columns < last))
        images = torch.where(erased, self._fill, images)
        return images.view(-1, height, width, 3).permute(0, 3, 1, 2)


def _box(rows: Tensor, columns: Tensor) -> Tensor:
    return rows[:, :, None] & columns[:, None]


@feed_for.register
def _feed(dataset: SpCLDataset, loader: DataLoader, device: torch.device) -> Feed:
    planner = _Planner(dataset)
    shape = (len(dataset), *planner.size, 3)
    if np.prod(shape) > _SHARE * free_bytes(device):
        feed = Feed(dataset, device)
        feed.summary = f"The crops are too many to keep on the device. {feed.summary}"
        return feed
    crops = torch.empty(shape, dtype=torch.uint8, device=device)
    batches = DataLoader(
        loader.dataset,
        batch_size=64,
        num_workers=loader.num_workers,
        collate_fn=_pixels,
        generator=torch.Generator(),  # or it would draw from the global one
    )
    for part, batch in zip(crops.split(64), with_progress(batches, "Reading crops"), strict=True):
        part.copy_(batch)
    return CropFeed(_Plans(dataset, planner), crops, planner.erasing.fill)


def _pixels(samples: list[dict[str, Any]]) -> Tensor:
    return torch.stack([sample["inputs"] for sample in samples]).permute(0, 2, 3, 1)
