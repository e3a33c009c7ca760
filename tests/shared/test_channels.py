"""Necks and heads take their ``in_channels`` from the backbone."""

import pytest
import torch
from mmengine.registry import MODELS, DefaultScope

from mmext.config.sections import sections
from mmext.engine.settings import resolve
from tests.helpers import load_config

RESNET = dict(name="resnet10t.c3_in1k", channels=(8, 16, 24, 32))


def built(config, **model):
    cfg = load_config(config, dict(model=model))
    for section in sections(cfg.model):
        section.pop("in_channels", None)
        if section.get("num_classes") == "auto":
            section["num_classes"] = 3
    resolve(cfg)
    with DefaultScope.overwrite_default_scope(cfg.default_scope):
        return MODELS.build(cfg.model)


def test_few_shot_heads_and_the_base_learner():
    bam = built("svf/own/svf_bam_r50-psp_1xb8-50e_own.py", backbone=dict(backbone=RESNET))
    assert (bam.decode_head.in_channels, bam.base_learner.in_channels) == ((16, 24, 32), 32)
    pspnet = built("svf/own/pspnet_r50_1xb12-50e_own.py", backbone=RESNET).eval()
    assert pspnet(torch.zeros(1, 3, 16, 16)).shape[1] == 3


def test_the_classifiers_neck_and_head():
    model = built("mrmae/folder/convvit-tiny_1xb32-30e_folder.py").eval()
    assert model(torch.zeros(1, 3, 32, 32)).shape == (1, 3)


def test_spcls_neck_and_a_toolboxs_backbone():
    config = "spcl/own/spcl_r18_1xb32-15e_own.py"
    assert built(config).eval()(torch.zeros(1, 3, 32, 16)).shape == (1, 128 + 256 + 512)
    narrow = dict(type="ResNet", depth=18, base_channels=8, _delete_=True)
    assert built(config, backbone=narrow).neck.feat_bn.num_features == 16 + 32 + 64
    with pytest.raises(ValueError, match="set in_channels of EmbeddingNeck"):
        built(config, backbone=dict(type="mmpretrain.LeNet5", _delete_=True))  # for grey images


def test_a_toolboxs_backbone_under_svf():
    plain = dict(type="ResNet", depth=18, base_channels=8, out_indices=(1, 2, 3), _delete_=True)
    model = built("svf/own/svf_baseline_r50-in1k_1xb8-50e_own.py", backbone=dict(backbone=plain))
    assert model.decode_head.in_channels == (16, 32, 64)
