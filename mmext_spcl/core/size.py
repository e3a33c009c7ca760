"""The size that crops are resized to: finding it, and carrying it to a config's pipelines."""

import math
import statistics
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from typing import Any

from mmext.config.sections import joined, scoped_sections
from mmext.data.crops import Crop
from mmext.data.masks import upright_size

Size = tuple[int, int]

_KEYS = {"Resize": "scale", "RandomCrop": "crop_size"}
_ASPECTS = (2, 1, 0.5)  # height over width
_MULTIPLE = 16  # of both sides, as ConvMAE needs
_MOST_MEASURED = 1000


def median_aspect(crops: Sequence[Crop]) -> float | None:
    """Return the median height over width, or None if no crop can be read."""
    aspects = []
    for crop in crops[:: len(crops) // _MOST_MEASURED + 1]:
        with suppress(ValueError):
            left, top, right, bottom = crop.box or (0, 0, *upright_size(crop.path)[0])
            aspects.append((bottom - top) / (right - left))
    return statistics.median(aspects) if aspects else None


def shaped(area: int, aspect: float = _ASPECTS[0]) -> Size:
    """Return the upright, square or wide size of about ``area`` that is nearest to ``aspect``."""
    aspect = min(_ASPECTS, key=lambda shape: abs(math.log(shape / aspect)))
    height, width = (math.sqrt(area * share) / _MULTIPLE for share in (aspect, 1 / aspect))
    return round(height) * _MULTIPLE, round(width) * _MULTIPLE


def carry_size(cfg: Any, given: Collection[str]) -> None:
    """Give a ``size`` in numbers to each step whose own is not among the paths ``given``."""
    if "pipeline_size" not in cfg.get("linked", {}) or isinstance(cfg["size"], dict):
        return
    size = pair(cfg["size"])
    for step, key, follows in [*sized_steps(cfg, given)]:
        if follows:
            step[key] = size[::-1] if key == "scale" else size
    for place in (cfg, cfg["linked"]):
        place["size"] = place["pipeline_size"] = size


def sized_steps(cfg: Any, given: Collection[str]) -> Iterator[tuple[dict[str, Any], str, bool]]:
    """Yield each step that resizes or crops, its key, and whether it follows ``size``."""
    held = pair(cfg["pipeline_size"])
    for path, step, _ in scoped_sections({key: cfg[key] for key in cfg}):
        key = _KEYS.get(str(step.get("type")).rpartition(".")[2])
        if key and key in step:
            usual = held[::-1] if key == "scale" else held
            yield step, key, step[key] in (usual, [*usual]) and joined(path, key) not in given


def pair(size: Any) -> Size:
    sides = size if isinstance(size, list | tuple) else (size, size)
    if len(sides) != 2 or not all(type(side) is int and side > 0 for side in sides):
        raise ValueError(f"size is a height and a width, as (256,128), or one side; got {size!r}.")
    return sides[0], sides[1]
