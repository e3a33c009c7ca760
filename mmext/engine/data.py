"""Loading that gives the same samples for any workers, processes and resume."""

import copy
from collections.abc import Iterator
from typing import Any

import numpy as np
from mmengine.dataset import DefaultSampler
from mmengine.registry import DATA_SAMPLERS, DATASETS, DefaultScope
from torch.utils.data import Dataset

from mmext.config.sections import sections
from mmext.data.images import Rendering
from mmext.data.rendering import RunRendering
from mmext.engine.label_maps import fit_label_maps
from mmext.engine.transforms import LoadPicture
from mmext.seeding import seeded


@DATA_SAMPLERS.register_module()
class SeededSampler(DefaultSampler):
    """Yields (index, seed) pairs. A seed follows from the run's, the epoch and the index."""

    def __iter__(self) -> Iterator[tuple[int, int]]:
        seeds = np.random.default_rng([self.seed, self.epoch]).integers(
            2**32, size=len(self.dataset)
        )
        return ((index, int(seeds[index])) for index in super().__iter__())


class SeededDataset(Dataset):
    """Lets any data set take ``SeededSampler``'s pairs. The seed decides the augmentation."""

    def __init__(self, dataset: Any) -> None:
        self.dataset = dataset

    def __len__(self) -> int:
        return len(self.dataset)

    def __getitem__(self, item: int | tuple[int, int]) -> Any:
        if not isinstance(item, tuple):
            return self.dataset[item]
        with seeded(item[1]):
            return self.dataset[item[0]]

    def __getattr__(self, name: str) -> Any:
        if name == "dataset":  # while it is being unpickled
            raise AttributeError(name)
        return getattr(self.dataset, name)


def build_dataset(loader: dict[str, Any]) -> Any:
    """Build a dataloader config's data set, for its sampler.

    Configs keep the names of the toolboxes' loading transforms, which their inferencers look for.
    """
    cfg = copy.deepcopy(loader["dataset"])
    ours = {"LoadImageFromFile": LoadPicture.__name__}
    if getattr(DefaultScope.get_current_instance(), "scope_name", None) == "mmseg":
        ours["LoadAnnotations"] = "LoadLabelMap"
    for section in sections(cfg):
        if list(section) == ["type"]:
            section["type"] = ours.get(section["type"], section["type"])
    dataset = DATASETS.build(cfg)
    fit_label_maps(dataset)
    if hasattr(dataset, "full_init"):
        dataset.full_init()
    dataset = getattr(loader, "rendering", RunRendering(Rendering())).wrap(dataset)
    gets_seeds = loader["sampler"].get("type") == "SeededSampler"
    return SeededDataset(dataset) if gets_seeds and not hasattr(dataset, "takes_seeds") else dataset
