"""What holds for the source of every shipped config."""

import ast
import re

from tests.helpers import REPO

FILES = sorted((REPO / "configs").rglob("*.py"))


def depth(path):
    """Return the longest chain of links from a config to a base."""
    for statement in ast.parse(path.read_text()).body:
        if isinstance(statement, ast.Assign) and ast.unparse(statement.targets[0]) == "_base_":
            bases = ast.literal_eval(statement.value)
            bases = [bases] if isinstance(bases, str) else bases
            return 1 + max(depth(path.parent / base) for base in bases)
    return 0


def test_no_config_inherits_more_than_three_deep():
    depths = {path.name: depth(path) for path in FILES}
    assert {name: links for name, links in depths.items() if links > 3} == {}
    assert depths["spcl_r50-ibn_1xb64-50e_veri.py"] == 3


def test_no_config_edits_or_slices_a_pipeline_by_index():
    indexed = {
        ast.unparse(node.value)
        for path in FILES
        for node in ast.walk(ast.parse(path.read_text()))
        if isinstance(node, ast.Subscript) and not re.fullmatch("'.*'", ast.unparse(node.slice))
    }
    assert indexed == {"_base_.model.neck", "size", "strides"}
