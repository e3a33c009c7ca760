"""Choosing the layers to tune."""

import re
from bisect import bisect_left
from collections.abc import Callable, Iterable, Sequence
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
            In timm's other models, stages 1 to 4 end at the last four feature maps.
        names: Shell patterns for a layer or a parent of it, such as ``blocks.*.attn``.
        kernel_sizes: Sides of square conv kernels.

    Raises:
        ValueError: If no layer passes, or one of the values matches none that does.
    """
    kinds = (nn.Conv2d, nn.Linear, nn.MultiheadAttention)
    layers = {name: m for name, m in module.named_modules() if isinstance(m, kinds)}
    if not layers:
        raise ValueError(f"{type(module).__name__} has no Conv2d or Linear layer to tune.")
    stage_of = _named_stages(layers) or _feature_stages(module)
    filters: list[tuple[str, Any, Callable[[str, Any], bool]]] = [
        ("stages", stages, lambda name, stage: stage_of.get(name) == stage),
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


def _named_stages(names: Iterable[str]) -> dict[str, int]:
    matches = {name: _STAGE.search(name) for name in names}
    return {name: int(m[1]) if m[1] else int(m[2]) + 1 for name, m in matches.items() if m}


def _feature_stages(module: nn.Module) -> dict[str, int]:
    """Give each module the stage of the first of timm's feature maps that it comes before."""
    names = [name for name, _ in module.named_modules()]
    dotted = [f".{name}.".replace("_", ".") for name in names]  # timm's extractors mix the two
    for path, owner in module.named_modules():
        maps = list(getattr(owner, "feature_info", ()))[-4:]
        ends = [f".{path}.{m['module']}.".replace("_", ".").replace("..", ".") for m in maps]
        inside = [[i for i, name in enumerate(dotted) if name.startswith(end)] for end in ends]
        if all(inside) and len({m["reduction"] for m in maps}) > 1:  # a plain ViT has no stages
            lasts = [indices[-1] for indices in inside]
            stages = (5 - len(maps) + bisect_left(lasts, i) for i in range(lasts[-1] + 1))
            return dict(zip(names, stages, strict=False))
    return {}


def _kernel(layer: nn.Module) -> tuple[int, ...] | None:
    return layer.kernel_size if isinstance(layer, nn.Conv2d) else None
