"""Finding a backbone that one plugin's model borrows from another."""

from importlib import import_module
from pathlib import Path
from pkgutil import iter_modules

import mmext


def declared_backbone(name: str) -> type | None:
    """Look a config's type, with or without its scope, up in the plugins' ``BACKBONES``.

    A plugin is a package that is installed beside this one, and whose name starts with its name.
    """
    for package in iter_modules([str(Path(mmext.__file__).parents[1])]):
        if package.ispkg and package.name.startswith(f"{mmext.__name__}_"):
            declared = getattr(import_module(package.name), "BACKBONES", {})
            if kind := declared.get(name.rpartition(".")[2]):
                return kind
    return None
