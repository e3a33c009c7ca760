"""Reading the config that a checkpoint carries, which mmengine would execute."""

import ast
from typing import Any


def parse_config(text: str) -> dict[str, Any]:
    """Return the values of a config as mmengine prints it: assignments of literals and ``dict``.

    Raises:
        ValueError: If the text holds any other code.
    """
    values = {}
    for statement in _DictCalls().visit(ast.parse(text)).body:
        if not (isinstance(statement, ast.Assign) and isinstance(statement.targets[0], ast.Name)):
            raise ValueError(f"The checkpoint's config holds code, at line {statement.lineno}.")
        values[statement.targets[0].id] = ast.literal_eval(statement.value)
    return values


class _DictCalls(ast.NodeTransformer):
    def visit_Call(self, node: ast.Call) -> ast.AST:
        self.generic_visit(node)
        if not (isinstance(node.func, ast.Name) and node.func.id == "dict"):
            raise ValueError(f"The checkpoint's config holds code, at line {node.lineno}.")
        if node.args:
            return node.args[0]
        return ast.Dict(
            [ast.Constant(k.arg) for k in node.keywords], [k.value for k in node.keywords]
        )
