"""The faults of mmengine that only a patch reaches."""

from collections.abc import Iterator
from functools import wraps
from typing import Any

from mmengine import Config
from mmengine.device import utils as device_utils

from mmext.engine.sections import joined

_OVERRIDES = "_mmext_overrides"


def use_cpu() -> None:
    """mmengine picks its device on import, and no variable hides Apple's GPU from it."""
    device_utils.DEVICE = "cpu"


def overrides_of(cfg: Config) -> frozenset[str]:
    """Return the paths that ``--cfg-options`` or ``merge_from_dict`` has set in ``cfg``."""
    return vars(cfg).get(_OVERRIDES, frozenset())


def record_overrides() -> None:
    """Have a config note its overrides, outside its values.

    An override that restates a value leaves no other trace, yet must win over a linked variable.
    Every toolbox's script merges after ``custom_imports``, so this reaches them all.
    """
    merge = Config.merge_from_dict

    @wraps(merge)
    def merge_from_dict(cfg: Config, options: dict[str, Any], *args: Any, **kwargs: Any) -> None:
        given = set(_paths(options))
        merge(cfg, options, *args, **kwargs)
        vars(cfg)[_OVERRIDES] = overrides_of(cfg) | given

    Config.merge_from_dict = merge_from_dict


def _paths(options: dict[str, Any], path: str = "") -> Iterator[str]:
    """A section with a ``type`` counts as a whole: it is usually a copy of another."""
    for key, value in options.items():
        if isinstance(value, dict) and "type" not in value:
            yield from _paths(value, joined(path, key))
        else:
            yield joined(path, key)
