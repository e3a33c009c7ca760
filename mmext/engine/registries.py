"""Looking up a config's types without mmengine's imports by name."""

from importlib import import_module
from importlib.util import find_spec
from typing import Any

from mmengine.registry import Registry
from torch import nn

from mmext.backbones.channels import with_channels
from mmext.config.sections import TOOLBOXES


def registered(root: Registry, name: object, scope: str) -> Any:
    """Return what ``name`` is registered as, or None.

    ``Registry.get`` would go on to import an unknown name as a module and return what it finds.
    """
    if not isinstance(name, str):
        return None
    prefix, _, name = name.rpartition(".")
    scope = prefix or scope
    if scope in TOOLBOXES and find_spec(scope):
        import_module(f"{scope}.registry")
    own = root.children.get(scope, root)
    if prefix and own.scope != prefix:
        return None
    own.import_from_location()
    return own.module_dict.get(name) or root.module_dict.get(name)


def sized(
    section: dict[str, Any], registry: Registry, backbone: nn.Module, every: bool = False
) -> dict[str, Any]:
    """``with_channels`` for a section that ``registry`` will build."""
    kind = registry.get(name) if isinstance(name := section.get("type"), str) else name
    return with_channels(section, kind, backbone, every)
