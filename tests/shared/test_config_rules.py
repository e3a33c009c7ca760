"""What holds for every shipped config."""

import ast
import re

import pytest
from mmengine.registry import MODELS, DefaultScope

from mmext.engine.settings import resolve
from tests.helpers import REPO, load_config

FILES = sorted((REPO / "configs").rglob("*.py"))


def depth(path):
    """Return the longest chain of links from a config to a base."""
    for statement in ast.parse(path.read_text()).body:
        if isinstance(statement, ast.Assign) and ast.unparse(statement.targets[0]) == "_base_":
            bases = ast.literal_eval(statement.value)
            bases = [bases] if isinstance(bases, str) else bases
            ours = (base for base in bases if "::" not in base)
            return 1 + max((depth(path.parent / base) for base in ours), default=0)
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


def test_only_the_toolboxes_dense_heads_are_given_their_channels():
    folders = {path.parent.name for path in FILES if "in_channels" in path.read_text()}
    assert folders == {"detection", "segmentation", "models"}
    models = (REPO / "configs/_base_/models").glob("*.py")
    assert [p.name for p in models if "in_channels" in p.read_text()] == ["mask_rcnn_convvit.py"]


@pytest.mark.parametrize(
    ("config", "change", "weight", "width"),
    [
        (
            "mrmae/folder/convvit-base_1xb64-50e_folder.py",
            {"model.backbone.arch": "tiny", "model.head.num_classes": 3},
            "head.fc.weight",
            128,
        ),
        (
            "spcl/spcl_r50_1xb64-50e_market1501.py",
            {"model.backbone.name": "resnet18.tv_in1k"},
            "neck.feat_bn.weight",
            512,
        ),
    ],
)
def test_changing_the_backbone_alone_resizes_what_follows_it(config, change, weight, width):
    resolve(cfg := load_config(config, change))
    with DefaultScope.overwrite_default_scope(cfg.default_scope):
        assert MODELS.build(cfg.model).state_dict()[weight].shape[-1] == width


def test_changing_a_few_shot_backbone_alone_resizes_the_head():
    config = "svf/own/svf_baseline_r50-in1k_1xb8-50e_own.py"
    resolve(cfg := load_config(config, {"model.backbone.backbone.name": "resnet18.tv_in1k"}))
    with DefaultScope.overwrite_default_scope(cfg.default_scope):
        assert tuple(MODELS.build(cfg.model).decode_head.in_channels) == (128, 256, 512)
