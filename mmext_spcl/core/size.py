"""Carrying a config's variable ``size`` to its pipelines, in training and in inference."""

from collections.abc import Collection, Iterator
from typing import Any

from mmext.config.sections import joined, scoped_sections

Size = tuple[int, int]

_KEYS = {"Resize": "scale", "RandomCrop": "crop_size"}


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
