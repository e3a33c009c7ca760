"""Choosing the layers to tune."""

import re
from collections.abc import Callable, Sequence
from fnmatch import fnmatchcase
from typing import Any

from torch import nn

from mmext.messages import name_some

_STAGE = re.compile(r"(?:^|\.)(?:(?:layer|stage|blocks)(\d+)|stages\.(\d+))(?:\.|$)")


def select_layers(
    module: nn.Module,
    stages: int | Sequence[int] | None = None,
    names: str | Sequence[str] | None = None,
    kernel_sizes: int | Sequence[int] | None = None,
) -> dict[str, nn.Module]:
    """Return the Conv2d, Linear and MultiheadAttention layers that pass every given filter.

    Args:
        stages: Stage 2 is what lies under ``layer2``, ``stage2``, ``blocks2`` or ``stages.1``.
        names: Shell patterns for a layer or a parent of it, such as ``blocks.*.attn``.
        kernel_sizes: Sides of square conv kernels.

    Raises:
        ValueError: If no layer passes, or one of the values matches none that does.
    """
    kinds = (nn.Conv2d, nn.Linear, nn.MultiheadAttention)
    layers = {name: m for name, m in module.named_modules() if isinstance(m, kinds)}
    if not layers:
        raise ValueError(f"{type(module).__name__} has no Conv2d or Linear layer to tune.")
    filters: list[tuple[str, Any, Callable[[str, Any], bool]]] = [
        ("stages", stages, lambda name, stage: _stage(name) == stage),
        ("names", names, lambda name, p: fnmatchcase(name, p) or fnmatchcase(name, f"{p}.*")),
        ("kernel_sizes", kernel_sizes, lambda name, k: _kernel(layers[name]) == (k, k)),
    ]
    given = [
        (option, [values] if isinstance(values, int | str) else list(values), test)
        for option, values, test in filters
        if values is not None
    ]
    chosen = [
        name
        for name in layers
        if all(any(test(name, value) for value in values) for _, values, test in given)
    ]
    unmatched = [
        v for _, values, test in given for v in values if not any(test(n, v) for n in chosen)
    ]
    if unmatched or not chosen:
        asked = " and ".join(f"{option}={values}" for option, values, _ in given)
        raise ValueError(
            f"With {asked}, no layer of {type(module).__name__} matches {unmatched}. "
            f"Its layers are {name_some(layers)}."
        )
    return {name: layers[name] for name in chosen}


def _stage(name: str) -> int | None:
    match = _STAGE.search(name)
    if match is None:
        return None
    return int(match[1]) if match[1] else int(match[2]) + 1


def _kernel(layer: nn.Module) -> tuple[int, ...] | None:
    return layer.kernel_size if isinstance(layer, nn.Conv2d) else None
