"""The top-level variables that an override carries to where they are used."""

import ast
import os
from collections.abc import Collection
from typing import Any

import numpy as np

from mmext.config.files import variables_in, written_in_children
from mmext.config.sections import joined, scoped_sections

NAME_LISTS = ("classes", "novel_classes")


def spread_linked(cfg: Any, overridden: Collection[str], filename: str | None = None) -> None:
    """Carry an override of a top-level variable, such as ``data_root``, to where it was used.

    mmengine substitutes variables while it reads a file, so overriding one later does nothing.
    ``linked`` records the value that was substituted. Entries that have the variable's name and
    still hold that value take the new one, and so do those that a child config set to the
    variable. An entry that an override or a child config set to anything else keeps its value. A
    ``num_classes`` that counted ``classes`` follows them.

    Args:
        cfg: A dict or mmengine's ``Config``, which is changed in place.
        overridden: The paths that overrides have set.
    """
    for key in list(cfg):
        cfg[key] = _plain(cfg[key], key)
    written = written_in_children(filename)
    for name, old in list(cfg.get("linked", {}).items()):
        if isinstance(old, str) and isinstance(cfg[name], int):  # a folder named 2024
            cfg[name] = str(cfg[name])
        follows = {name: (old, cfg[name])}
        if name == "classes" and old and cfg["classes"]:
            follows["num_classes"] = (len(old), len(cfg["classes"]))
        for path, section, _ in scoped_sections({key: cfg[key] for key in cfg}):
            for key, (before, after) in follows.items():
                place = joined(path, key)
                if key not in section or place in overridden:
                    continue
                source = written.get(place, ast.Name("linked", ast.Load()))
                is_derived = variables_in(source) & {name, "linked"}
                if ast.unparse(source) == name or (is_derived and section[key] == before):
                    section[key] = after
        cfg["linked"][name] = cfg[name]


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
