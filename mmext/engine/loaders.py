"""Building a dataloader in every process."""

from typing import Any

from mmengine.runner import Runner
from torch.utils.data import DataLoader

from mmext.engine.data import build_dataset
from mmext.engine.patches import Uncopied
from mmext.engine.ranks import on_every_rank


def build_loader(dataloader: Any, *args: Any, **kwargs: Any) -> DataLoader:
    """``Runner.build_dataloader``, with our readers in the data set."""
    if isinstance(dataloader, dict) and isinstance(dataloader["dataset"], dict):
        dataset = on_every_rank(lambda: build_dataset(dataloader))
        dataloader = {**dataloader, "dataset": Uncopied(dataset)}
    return Runner.build_dataloader(dataloader, *args, **kwargs)
