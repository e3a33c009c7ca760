"""Config values that follow from others, worked out once all overrides are in."""

import ast
import os
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from mmengine import Config
from mmengine.registry import DATASETS, DefaultScope

from mmext.engine.accepted_keys import SETTINGS
from mmext.engine.config_files import variables_in, written_in_children
from mmext.engine.options import check_options
from mmext.engine.patches import overrides_of
from mmext.engine.sections import joined, scoped_sections, sections

NAME_LISTS = ("classes", "novel_classes")
Placing = Callable[[Config], None]
Settling = Callable[[Config, Mapping[str, Any]], None]
_PLACING: list[Placing] = []
_SETTLING: list[Settling] = []


def placing(function: Placing) -> Placing:
    """Register a plugin's rule for paths. It sees every config before its checkpoint is sought."""
    _PLACING.append(function)
    return function


def settling(function: Settling) -> Settling:
    """Register a plugin's rule for values that follow from the data. It sees every config.

    It also gets the stored config of the checkpoint that is resumed or tested, if there is one.
    """
    _SETTLING.append(function)
    return function


def resolve(cfg: Config, earlier: Mapping[str, Any] | None = None) -> None:
    """Check and settle ``cfg`` in place. Doing it twice changes nothing, so a dump runs again.

    Args:
        earlier: See ``check_options``.
    """
    check_options(cfg, earlier)
    settle_values(cfg)
    settle_from_data(cfg, earlier or {})


def settle_values(cfg: Config) -> None:
    """The part of ``resolve`` that builds nothing and reads no data."""
    _spread_linked(cfg)
    for place in _PLACING:
        place(cfg)
    for key in ("train_dataloader", "val_dataloader", "test_dataloader"):
        if cfg.get(key) and not cfg[key].get("num_workers"):
            cfg[key]["persistent_workers"] = False  # torch refuses it without workers


def settle_from_data(cfg: Config, earlier: Mapping[str, Any]) -> None:
    """The rest of ``resolve``, which may read the training data."""
    with DefaultScope.overwrite_default_scope(cfg.get("default_scope")):
        for settle in _SETTLING:
            settle(cfg, earlier)
        _count_classes(cfg)


def stand_alone(cfg: Config) -> None:
    """Make ``cfg`` a config to edit: with its overrides carried through, and settings alone."""
    check_options(cfg)
    _spread_linked(cfg)
    for key in [key for key in cfg if key not in (*SETTINGS, *cfg.get("linked", ()))]:
        cfg.pop(key)  # editing a helper variable of the original would do nothing


def _plain(value: Any, key: object) -> Any:
    """Give values the types that a printed config has, and make a lone name a list of one."""
    if isinstance(value, dict):
        return {name: _plain(child, name) for name, child in value.items()}
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, np.generic | np.ndarray | range):
        value = np.asarray(value).tolist()
    if key in NAME_LISTS and isinstance(value, str | int) and not os.path.isfile(str(value)):
        value = [value]
    if isinstance(value, list | tuple):
        parts = (str(part) if key in NAME_LISTS else _plain(part, None) for part in value)
        return list(parts) if isinstance(value, list) else tuple(parts)
    return value


def _spread_linked(cfg: Config) -> None:
    """Carry an override of a top-level variable, such as ``data_root``, to where it was used.

    mmengine substitutes variables while it reads a file, so overriding one later does nothing.
    ``linked`` records the value that was substituted. Entries that have the variable's name and
    still hold that value take the new one, and so do those that a child config set to the
    variable. An entry that an override or a child config set to anything else keeps its value. A
    ``num_classes`` that counted ``classes`` follows them.
    """
    for key in list(cfg):
        cfg[key] = _plain(cfg[key], key)
    written = written_in_children(cfg.filename)
    for name, old in list(cfg.get("linked", {}).items()):
        if isinstance(old, str) and isinstance(cfg[name], int):  # a folder named 2024
            cfg[name] = str(cfg[name])
        follows = {name: (old, cfg[name])}
        if name == "classes" and old and cfg.classes:
            follows["num_classes"] = (len(old), len(cfg.classes))
        for path, section, _ in scoped_sections({key: cfg[key] for key in cfg}):
            for key, (before, after) in follows.items():
                place = joined(path, key)
                if key not in section or place in overrides_of(cfg):
                    continue
                source = written.get(place, ast.Name("linked", ast.Load()))
                is_derived = variables_in(source) & {name, "linked"}
                if ast.unparse(source) == name or (is_derived and section[key] == before):
                    section[key] = after
        cfg.linked[name] = cfg[name]


def _count_classes(cfg: Config) -> None:
    """Replace ``num_classes='auto'`` in the model with the training set's class count."""
    automatic = [s for s in sections(cfg.get("model")) if s.get("num_classes") == "auto"]
    if automatic:
        dataset = DATASETS.build({**cfg.train_dataloader.dataset, "lazy_init": True})
        for section in automatic:
            section["num_classes"] = len(dataset.metainfo["classes"])
