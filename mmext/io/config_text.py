"""Reading the config that a checkpoint carries, which mmengine would execute."""

import ast
from typing import Any


def parse_config(text: str) -> dict[str, Any]:
    """Return the values of a config as mmengine prints it: assignments of literals and ``dict``.

    A class, which mmengine prints as its dotted name, becomes that text.

    Raises:
        ValueError: If the text holds any other code.
    """
    try:
        statements = _Literals().visit(ast.parse(text)).body
    except SyntaxError as error:
        raise ValueError(f"The checkpoint's config is damaged, at line {error.lineno}.") from None
    values = {}
    for statement in statements:
        if not (isinstance(statement, ast.Assign) and isinstance(statement.targets[0], ast.Name)):
            raise ValueError(f"The checkpoint's config holds code, at line {statement.lineno}.")
        values[statement.targets[0].id] = ast.literal_eval(statement.value)
    return values


class _Literals(ast.NodeTransformer):
    def visit_Call(self, node: ast.Call) -> ast.AST:
        name = ast.unparse(node.func)
        if name not in ("dict", "float"):
            raise ValueError(f"The checkpoint's config holds code, at line {node.lineno}.")
        self.generic_visit(node)
        if name == "float":
            return ast.Constant(float(ast.literal_eval(node.args[0])))
        if node.args:
            return node.args[0]
        return ast.Dict(
            [ast.Constant(k.arg) for k in node.keywords], [k.value for k in node.keywords]
        )

    def visit_Name(self, node: ast.Name) -> ast.AST:
        if isinstance(node.ctx, ast.Store):
            return node
        return ast.Constant(float(node.id) if node.id in ("inf", "nan") else node.id)

    def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
        return ast.Constant(ast.unparse(node))
