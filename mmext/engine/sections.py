"""Walking a nested config, and looking up its types without mmengine's imports by name."""

from collections.abc import Iterator
from importlib import import_module
from importlib.util import find_spec
from typing import Any

from mmengine.registry import Registry

TOOLBOXES = ("mmdet", "mmpretrain", "mmseg")


def sections(node: Any) -> Iterator[dict[str, Any]]:
    """Yield every dict in a nested config."""
    return (section for _, section, _ in scoped_sections(node))


def scoped_sections(
    node: Any, path: str = "", scope: str = ""
) -> Iterator[tuple[str, dict[str, Any], str]]:
    """Yield every dict with its path, as ``--cfg-options`` spells it, and the scope it is in."""
    if isinstance(node, dict):
        scope = node.get("_scope_") or scope
        yield path, node, scope
    for key, child in children(node):
        yield from scoped_sections(child, joined(path, key), scope)


def leaves(node: Any, path: str = "") -> Iterator[tuple[str, Any]]:
    """Yield each setting with its path. A list that holds no dict is one setting."""
    if next(sections(node), None) is None:
        yield path, node
        return
    for key, child in children(node):
        yield from leaves(child, joined(path, key))


def children(node: Any) -> list[tuple[Any, Any]]:
    if isinstance(node, dict):
        return list(node.items())
    return list(enumerate(node)) if isinstance(node, list | tuple) else []


def joined(path: str, key: object) -> str:
    return f"{path}.{key}" if path else str(key)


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
