"""The faults of mmengine that only a patch reaches."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache, wraps
from typing import Any

from mmengine import Config
from mmengine.device import utils as device_utils
from mmengine.registry import Registry

from mmext.config.sections import joined

_OVERRIDES = "_mmext_overrides"
LookUp = Callable[[Registry, str], Any]
_LOOK_UP: ContextVar[LookUp | None] = ContextVar("look_up", default=None)


def use_cpu() -> None:
    """mmengine picks its device on import, and no variable hides Apple's GPU from it."""
    device_utils.DEVICE = "cpu"


@contextmanager
def looking_up_with(look_up: LookUp) -> Iterator[None]:
    """Answer ``Registry.get`` in this context, which would import and return any dotted name."""
    _divert_look_ups()
    token = _LOOK_UP.set(look_up)
    try:
        yield
    finally:
        _LOOK_UP.reset(token)


@cache
def _divert_look_ups() -> None:
    usual = Registry.get
    Registry.get = lambda registry, key: (_LOOK_UP.get() or usual)(registry, key)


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
