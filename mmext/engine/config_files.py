"""What the source of a config and of its bases shows, and its values do not."""

import ast
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from mmext.engine.sections import joined


@dataclass(frozen=True)
class ConfigFile:
    """
    Attributes:
        inherits: Whether it has a ``_base_``. A file without one may be a dump of many.
        assigned: Its top-level variables.
        mentioned: The names that it reads, its bases' variables included.
        written: For the path of each nested setting that it writes, whether as a plain value.
    """

    inherits: bool
    assigned: frozenset[str]
    mentioned: frozenset[str]
    written: dict[str, bool]


def config_files(filename: str | Path | None) -> list[ConfigFile]:
    """Return a Python config followed by its bases. Nothing is run."""
    if not filename or Path(filename).suffix != ".py" or not Path(filename).is_file():
        return []
    tree = ast.parse(Path(filename).read_bytes())
    values: dict[str, ast.expr] = {}
    written: dict[str, bool] = {}
    for statement in (statement for statement in tree.body if isinstance(statement, ast.Assign)):
        for target in statement.targets:
            path = ast.unparse(target).removeprefix("_base_.")
            path = path.replace("[", ".").translate(str.maketrans("", "", "]'"))
            written.update(_written(statement.value, path, values))
            values[path] = statement.value
    nodes = list(ast.walk(tree))
    names = [node for node in nodes if isinstance(node, ast.Name)]
    mentioned = {name.id for name in names if isinstance(name.ctx, ast.Load)}
    mentioned |= {node.attr for node in nodes if isinstance(node, ast.Attribute)}
    own = ConfigFile(
        inherits="_base_" in values,
        assigned=frozenset(path for path in values if "." not in path),
        mentioned=frozenset(mentioned),
        written={path: plain for path, plain in written.items() if "." in path},
    )
    bases = ast.walk(values["_base_"]) if own.inherits else ()
    paths = [Path(filename).parent / str(b.value) for b in bases if isinstance(b, ast.Constant)]
    return [own, *(file for path in paths for file in config_files(path))]


def literal_paths(filename: str | Path | None) -> set[str]:
    """Return the nested settings whose last writer is a child config, with a plain value."""
    written: dict[str, bool] = {}
    for file in reversed(config_files(filename)):
        written |= {path: plain and file.inherits for path, plain in file.written.items()}
    return {path for path, plain in written.items() if plain}


def _written(node: ast.expr, path: str, earlier: dict[str, ast.expr]) -> Iterator[tuple[str, bool]]:
    if isinstance(node, ast.Name) and isinstance(earlier.get(node.id), ast.Call | ast.Dict):
        others = {name: value for name, value in earlier.items() if name != node.id}
        yield from _written(earlier[node.id], path, others)
        return
    yield path, not any(isinstance(part, ast.Name) for part in ast.walk(node))
    parts: list[tuple[object, ast.expr]] = []
    if isinstance(node, ast.Call) and ast.unparse(node.func) == "dict":
        parts = [(None, part) for part in node.args] + [(k.arg, k.value) for k in node.keywords]
    elif isinstance(node, ast.Dict):
        pairs = zip(node.keys, node.values, strict=True)
        parts = [(getattr(key, "value", None), value) for key, value in pairs]
    elif isinstance(node, ast.List | ast.Tuple):
        parts = list(enumerate(node.elts))
    for key, part in parts:
        yield from _written(part, path if key is None else joined(path, key), earlier)
