"""Loading that gives the same samples for any workers, processes and resume."""

import copy
import inspect
from collections.abc import Iterator
from contextlib import nullcontext
from typing import Any

import numpy as np
from mmengine.dataset import DefaultSampler
from mmengine.registry import DATA_SAMPLERS, DATASETS, DefaultScope
from torch.utils.data import Dataset

from mmext.config.sections import scoped_sections
from mmext.data.images import Rendering
from mmext.data.rendering import RunRendering
from mmext.engine.label_maps import LoadLabelMap, fit_label_maps
from mmext.engine.transforms import LoadPicture
from mmext.seeding import Draw, seeded


@DATA_SAMPLERS.register_module()
class SeededSampler(DefaultSampler):
    """Yields a ``Draw`` per index, whose seed follows from the run's, the epoch and the index."""

    def __iter__(self) -> Iterator[Draw]:
        seeds = np.random.default_rng([self.seed, self.epoch]).integers(
            2**32, size=len(self.dataset)
        )
        return (Draw(index, int(seeds[index])) for index in super().__iter__())


class RunDataset(Dataset):
    """Any data set as a run reads it: with the run's rendering, and with each ``Draw``'s seed."""

    def __init__(self, dataset: Any, rendering: Rendering) -> None:
        self.dataset = dataset
        self.rendering = rendering

    def __len__(self) -> int:
        return len(self.dataset)

    def __getitem__(self, index: int) -> Any:
        seeding = seeded(index.seed) if isinstance(index, Draw) else nullcontext()
        with self.rendering.applied(), seeding:
            return self.dataset[index]

    def __getattr__(self, name: str) -> Any:
        if name == "dataset":  # while it is being unpickled
            raise AttributeError(name)
        found = getattr(self.dataset, name)
        return self.rendering.applied()(found) if inspect.ismethod(found) else found


def build_dataset(loader: dict[str, Any]) -> RunDataset:
    """Build a dataloader config's data set, with our readers in its pipelines.

    Configs keep the names of the toolboxes' loading transforms, which their inferencers look for.
    """
    cfg = copy.deepcopy(loader["dataset"])
    default = getattr(DefaultScope.get_current_instance(), "scope_name", "")
    for _, section, scope in scoped_sections(cfg, scope=default):
        prefix, _, name = str(section.get("type")).rpartition(".")
        if name == "LoadImageFromFile":
            section["type"] = LoadPicture.__name__
        elif name == "LoadAnnotations" and (prefix or scope) == "mmseg":
            section["type"] = LoadLabelMap.__name__
    dataset = DATASETS.build(cfg)
    fit_label_maps(dataset)
    if hasattr(dataset, "full_init"):
        dataset.full_init()
    return RunDataset(dataset, getattr(loader, "rendering", RunRendering(Rendering())).fit(dataset))
