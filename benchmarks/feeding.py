"""What a training batch costs the loader's workers, alone and with the device finishing it."""

import time
from collections.abc import Callable, Sequence
from itertools import islice
from pathlib import Path
from typing import Annotated, Any

import cv2
import torch
import typer
from mmengine import Config
from mmengine.device import get_device
from mmengine.registry import DefaultScope
from torch.profiler import profile

from benchmarks.measure import describe_machine
from mmext.config.overrides import parse_overrides
from mmext.engine.feeding import FedLoader
from mmext.engine.feeds import feed_for
from mmext.engine.loaders import build_loader
from mmext.engine.parcels import Parcel
from mmext.engine.settings import resolve
from mmext.io.shipped import find_config


def _timed(function: Callable[[Any], Any], batches: Sequence[Any]) -> tuple[list[Any], str]:
    start = time.process_time()
    results = [function(batch) for batch in batches]
    return results, f"{1000 * (time.process_time() - start) / len(batches):.1f}"


def main(
    config: str,
    data_root: Path,
    options: Annotated[list[str] | None, typer.Argument(help="KEY=VALUE")] = None,
    batches: int = 3,
) -> None:
    """Print CPU milliseconds of one thread for each batch of a config."""
    cv2.setNumThreads(0)
    cfg = Config.fromfile(find_config(config))
    cfg.merge_from_dict(parse_overrides(options or []))
    cfg.merge_from_dict({"data_root": str(data_root), "train_dataloader.num_workers": 0})
    resolve(cfg)
    with DefaultScope.overwrite_default_scope(cfg.default_scope):
        loader = build_loader(cfg.train_dataloader, seed=0)
    dataset: Any = loader.dataset
    device = torch.empty(0, device=get_device()).device
    faster = FedLoader(loader, feed_for(dataset.dataset, loader, device))
    draws = list(islice(faster.batch_sampler, batches))

    def plan(batch: list[int]) -> Parcel:
        return Parcel.of([faster.plans[draw] for draw in batch])

    def finish(parcel: Parcel) -> None:
        faster.feed.finish([sample["inputs"] for sample in parcel.to(device).open()])

    _, alone = _timed(lambda batch: loader.collate_fn([dataset[draw] for draw in batch]), draws)
    (_, first), (parcels, later) = _timed(plan, draws), _timed(plan, draws)
    _, opening = _timed(Parcel.open, parcels)
    with profile() as recorded:
        finish(parcels[0])
    calls = sum(not event.cpu_parent and "::" in event.name for event in recorded.events())
    _, finishing = _timed(finish, parcels)
    print(f"{config}, batches of {len(draws[0])}; {describe_machine(device.type)}\n")
    print("| Workers alone | Workers, first epoch | Later | Unpacking | Finishing | Torch calls |")
    print(f"{'|---' * 6}|\n| {alone} | {first} | {later} | {opening} | {finishing} | {calls} |")


if __name__ == "__main__":
    typer.run(main)
