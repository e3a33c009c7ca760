"""Walking a nested config."""

from collections.abc import Iterator
from typing import Any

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


def entry_at(node: Any, path: str) -> Any:
    """Return what a path leads to, or None."""
    for name in filter(None, path.split(".")):
        node = {str(key): child for key, child in children(node)}.get(name)
    return node
