"""``mmext check``: reading all of a config's data ahead of a run."""

import os
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from mmengine import Config
from mmengine.registry import DefaultScope
from tqdm import tqdm

from mmext.data.images import read_image
from mmext.engine.data import build_dataset
from mmext.engine.settings import resolve
from mmext.messages import ManyProblems


@dataclass
class SplitReport:
    samples: int = 0
    problems: list[str] = field(default_factory=list)


def check_data(cfg: Config) -> dict[str, SplitReport]:
    """Load every sample of the training, validation and test data, and collect what fails."""
    resolve(cfg)
    reports: dict[str, SplitReport] = {}
    seen: list[Any] = []
    with DefaultScope.overwrite_default_scope(cfg.get("default_scope")):
        for split in ("train", "val", "test"):
            loader = cfg.get(f"{split}_dataloader")
            if loader and loader["dataset"] not in seen:
                seen.append(loader["dataset"])
                reports[split] = _check(loader, split)
    return reports


def _check(loader: dict[str, Any], split: str) -> SplitReport:
    try:
        dataset = build_dataset(loader)
    except ManyProblems as error:
        return SplitReport(0, error.problems)
    except (OSError, ValueError) as error:
        return SplitReport(0, [str(error)])
    # Episodes are drawn, so their samples alone would not reach every picture.
    pictures = getattr(dataset, "pictures", None)
    read, items = (
        (dataset.__getitem__, range(len(dataset))) if pictures is None else (read_image, pictures)
    )
    with ThreadPoolExecutor(min(os.cpu_count() or 1, 8)) as pool:
        outcomes = tqdm(pool.map(partial(_problem, read), items), split, len(items), delay=2)
        return SplitReport(len(items), list(dict.fromkeys(filter(None, outcomes))))


def _problem(read: Any, item: Any) -> str | None:
    try:
        read(item)
    except (OSError, ValueError) as error:
        return str(error)
    except Exception as error:  # a toolbox's transform may raise anything
        return f"Sample {item}: {type(error).__name__}: {error}"
    return None
