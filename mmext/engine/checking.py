"""``mmext check``: reading all of a config's data ahead of a run."""

import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from mmengine import Config
from mmengine.registry import HOOKS, DefaultScope
from torch.utils.data import DataLoader, Dataset
from tqdm import tqdm

from mmext.config.sections import sections
from mmext.data.images import read_image
from mmext.data.rendering import RunRendering
from mmext.data.results import new_results, write_csv
from mmext.engine.loaders import build_loader
from mmext.engine.registries import registered
from mmext.engine.samples import class_names, draw_sample, draw_sheet
from mmext.engine.settings import resolve
from mmext.messages import ManyProblems, Unlabelled
from mmext.seeding import seeded

_SHOWN = 24  # samples on a sheet
_CHUNK = 64  # samples that a worker reads in a row, so the boxes of a frame mostly stay together
_PARALLEL_FROM = 256


@dataclass
class SplitReport:
    """
    Attributes:
        samples: How many images, crops or frames were read.
        classes: Each class's images and objects.
        skipped: Why there is nothing to read, where that does not keep the config from training.
        caution: What may go wrong in training, depending on the weights.
    """

    samples: int = 0
    problems: list[str] = field(default_factory=list)
    classes: dict[str, tuple[int, int]] = field(default_factory=dict)
    sheet: Path | None = None
    skipped: str = ""
    caution: str = ""


def check_data(cfg: Config, out: Path) -> dict[str, SplitReport]:
    """Load every sample of each split, and collect what fails.

    ``out`` gets a sheet of samples for each split, and ``classes.csv``.
    """
    resolve(cfg)
    loaders = {
        s: cfg[f"{s}_dataloader"] for s in ("train", "val", "test") if cfg.get(f"{s}_dataloader")
    }
    roots = {s["data_root"] for s in sections(list(loaders.values())) if s.get("data_root")}
    inputs = [Path(str(root)).expanduser() for root in roots]
    reports: dict[str, SplitReport] = {}
    rendering = RunRendering.of(cfg)
    with (
        DefaultScope.overwrite_default_scope(cfg.get("default_scope")),
        new_results(out, "check", inputs) as stage,
    ):
        for split, loader in loaders.items():
            if all(loader["dataset"] != loaders[done]["dataset"] for done in reports):
                reports[split] = report = _check(cfg, split, rendering, stage / f"{split}.jpg")
                report.sheet = report.sheet and out / report.sheet.name
        rows = (
            (split, Path(name), *counts)
            for split, report in reports.items()
            for name, counts in report.classes.items()
        )
        write_csv(stage / "classes.csv", ("split", "class", "images", "objects"), rows)
    return reports


def _check(cfg: Config, split: str, rendering: RunRendering, sheet: Path) -> SplitReport:
    in_process = dict(num_workers=0, persistent_workers=False, pin_memory=False)
    try:
        settings = rendering.share({**cfg[f"{split}_dataloader"], **in_process})
        loader = build_loader(settings, seed=0)
        dataset: Any = loader.dataset
        report = SplitReport(classes=getattr(dataset, "class_counts", dict)())
    except ManyProblems as error:
        return SplitReport(problems=error.problems)
    except (AssertionError, OSError, ValueError) as error:  # the toolboxes assert that files exist
        if isinstance(error, Unlabelled) and split == "test" and cfg.get("train_dataloader"):
            return SplitReport(skipped=str(error))
        return SplitReport(problems=[str(error)])
    # Episodes are drawn, so their samples alone would not reach every image.
    trials = (
        _Trials(partial(read_image, rendering=rendering.given), dataset.pictures)
        if hasattr(dataset, "episode")
        else _Trials(dataset.__getitem__, range(len(dataset)))
    )
    report.samples = len(trials)
    report.problems = [*trials.failures(split), *_misfits(cfg, split, loader, report.classes)]
    if not report.problems and (problem := _failure(_first_batch, loader, "The first batch")):
        report.problems.append(problem)
    report.caution = " ".join(_cautions(cfg, dataset))
    report.sheet = _draw(dataset, split == "train", sheet)
    return report


class _Trials(Dataset):
    """Reads each of ``items``, and gives what went wrong instead of the sample."""

    def __init__(self, read: Callable[[Any], object], items: Sequence[Any]) -> None:
        self.read, self.items = read, items

    def __len__(self) -> int:
        return len(self.items)

    def __getitem__(self, index: int) -> str | None:
        return _failure(self.read, self.items[index], f"Sample {self.items[index]}")

    def failures(self, title: str) -> list[str]:
        """Processes do the work: threads would mostly wait for each other in the transforms."""
        workers = min(os.cpu_count() or 1, 16) if len(self) >= _PARALLEL_FROM else 0
        if workers:
            cv2.setNumThreads(0)  # as the runner does: OpenCV's threads do not survive a fork
        found: dict[str, None] = {}
        with tqdm(None, title, len(self), leave=False, delay=2, disable=None) as progress:
            for outcomes in DataLoader(self, _CHUNK, num_workers=workers, collate_fn=list):
                found.update(dict.fromkeys(filter(None, outcomes)))
                progress.update(len(outcomes))
        return list(found)


def _failure(read: Callable[[Any], object], item: Any, name: str) -> str | None:
    try:
        read(item)
    except (OSError, ValueError) as error:
        return str(error)
    except Exception as error:  # a toolbox's transform may raise anything
        return f"{name}: {type(error).__name__}: {error}"
    return None


def _first_batch(loader: DataLoader) -> object:
    return next(iter(loader))


def _misfits(
    cfg: Config, split: str, loader: DataLoader, counts: dict[str, tuple[int, int]]
) -> Iterator[str]:
    """Name what would stop or spoil a run although every sample loads."""
    dataset: Any = loader.dataset
    if not len(loader):
        yield (
            f"The {len(dataset)} samples fill no batch of {loader.batch_size}. Lower "
            f"{split}_dataloader.batch_size."
        )
    if counts and not any(objects for _, objects in counts.values()):
        yield "No image shows any of the classes."
    if not (classes := len(class_names(dataset))):
        return
    sizes = {section.get("num_classes") for section in sections(cfg.get("model"))}
    if split == "train" and (few := [n for n in sizes if isinstance(n, int) and 1 < n < classes]):
        yield f"The data has {classes} classes, but the model's num_classes is {min(few)}."
    ranks = [np.max(s["topk"]) for s in sections(cfg.get(f"{split}_evaluator")) if s.get("topk")]
    if max(ranks, default=0) > classes:
        yield f"The data has {classes} classes, too few for {split}_evaluator.topk={max(ranks)}."


def _cautions(cfg: Config, dataset: Any) -> Iterator[str]:
    """A hook's class may have a static ``caution(settings, dataset)``, for what it foresees."""
    for settings in filter(None, cfg.get("default_hooks", {}).values()):
        kind = registered(HOOKS, settings["type"], cfg.get("default_scope") or "")
        if hasattr(kind, "caution") and (text := kind.caution(settings, dataset)):
            yield text


def _draw(dataset: Any, training: bool, path: Path) -> Path | None:
    """Draw evenly spaced samples, leaving out those that do not load."""
    read, items = getattr(dataset, "preview", dataset.__getitem__), []
    for index in np.linspace(0, len(dataset) - 1, min(len(dataset), _SHOWN)).astype(int).tolist():
        with seeded(index):
            _failure(lambda i: items.append(read(i)), index, "")
    if not items:
        return None
    samples = [draw_sample(item, class_names(dataset), training) for item in items]
    draw_sheet(samples).save(path, quality=90)
    return path
