"""What the source of a config and of its bases shows, and its values do not."""

import ast
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path

from mmext.config.sections import joined


@dataclass(frozen=True)
class ConfigFile:
    """
    Attributes:
        inherits: Whether it has a ``_base_``. A file without one may be a dump of many.
        assigned: Its top-level variables.
        mentioned: The variables that it reads, its bases' included.
        written: The expression of each nested setting that it writes, by path.
    """

    inherits: bool
    assigned: frozenset[str]
    mentioned: frozenset[str]
    written: dict[str, ast.expr]


def config_files(filename: str | Path | None) -> list[ConfigFile]:
    """Return a Python config followed by its bases, the last to be merged first. Nothing is run."""
    if not filename or Path(filename).suffix != ".py" or not Path(filename).is_file():
        return []
    tree = ast.parse(Path(filename).read_bytes())
    values: dict[str, ast.expr] = {}
    written: dict[str, ast.expr] = {}
    for path, value in (pair for statement in tree.body for pair in _assignments(statement)):
        written.update(_written(value, path, values))
        values[path] = value
    own = ConfigFile(
        inherits="_base_" in values,
        assigned=frozenset(path for path in values if "." not in path),
        mentioned=variables_in(tree),
        written={path: value for path, value in written.items() if "." in path},
    )
    bases = ast.walk(values["_base_"]) if own.inherits else ()
    paths = [Path(filename).parent / str(b.value) for b in bases if isinstance(b, ast.Constant)]
    return [own, *(file for path in paths for file in config_files(path))]


def written_in_children(filename: str | Path | None) -> dict[str, ast.expr]:
    """Return the expressions of the nested settings that a child config was the last to write."""
    written: dict[str, ast.expr | None] = {}
    for file in reversed(config_files(filename)):
        written |= file.written if file.inherits else dict.fromkeys(file.written)
    return {path: value for path, value in written.items() if value is not None}


def variables_in(tree: ast.AST) -> frozenset[str]:
    names = set()
    for node in ast.walk(tree):
        if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load):
            names.add(node.id)
        elif isinstance(node, ast.Attribute) and ast.unparse(node.value) in (
            "_base_",
            "_base_.linked",
        ):
            names.add(node.attr)
    return frozenset(names)


def _assignments(statement: ast.stmt) -> Iterator[tuple[str, ast.expr]]:
    if isinstance(statement, ast.Assign):
        yield from ((_path(target), statement.value) for target in statement.targets)
    call = statement.value if isinstance(statement, ast.Expr) else None
    if isinstance(call, ast.Call) and isinstance(call.func, ast.Attribute):  # as in x.update(a=1)
        for key, value in _parts(ast.Call(ast.Name("dict"), call.args, call.keywords)):
            yield from _written(value, _below(_path(call.func.value), key), {})


def _path(target: ast.expr) -> str:
    text = ast.unparse(target).removeprefix("_base_.")
    return text.replace("[", ".").replace("]", "").replace("'", "")


def _written(
    node: ast.expr, path: str, earlier: dict[str, ast.expr]
) -> Iterator[tuple[str, ast.expr]]:
    if isinstance(node, ast.Name) and node.id in earlier and _parts(earlier[node.id]):
        others = {name: value for name, value in earlier.items() if name != node.id}
        yield from _written(earlier[node.id], path, others)
    else:
        for key, part in _parts(node):
            yield from _written(part, _below(path, key), earlier)
    yield path, node


def _parts(node: ast.expr) -> list[tuple[object, ast.expr]]:
    """Return the entries of a dict or a list. One that is unpacked into it has the key None."""
    if isinstance(node, ast.Call) and ast.unparse(node.func) == "dict":
        return [*((None, part) for part in node.args), *((k.arg, k.value) for k in node.keywords)]
    if isinstance(node, ast.Dict):
        pairs = zip(node.keys, node.values, strict=True)
        return [(getattr(key, "value", None), value) for key, value in pairs]
    entries = node.elts if isinstance(node, ast.List | ast.Tuple) else []
    return list(enumerate(takewhile(lambda entry: not isinstance(entry, ast.Starred), entries)))


def _below(path: str, key: object) -> str:
    return path if key is None else joined(path, key)
