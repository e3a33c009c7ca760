"""Pre-training on unlabelled pictures, then each of the other two methods on that backbone."""

import pytest
import torch
from torch.testing import assert_close

from mmext.io.weights import read_weights, under_prefix
from mmext_spcl.apis import ReIDInferencer
from mmext_svf.apis import FewShotInferencer
from mmext_svf.core.layers import FactoredLinear
from tests.helpers import make_runner, run_script
from tests.mrmae.small import ARCH
from tests.spcl import small as spcl
from tests.svf import small as svf

SMALL = dict(arch=dict(ARCH, _delete_=True))


@pytest.fixture(scope="module")
def pretrained(tmp_path_factory, methods):
    folder = tmp_path_factory.mktemp("pretrained")
    make_runner(methods["mrmae"], folder).train()
    return folder


def assert_tuned_from(backbone, pretrained, key):
    start = under_prefix(read_weights(pretrained), "backbone.")[key]
    tuned = backbone.state_dict()[key].cpu()
    assert_close(tuned, start, rtol=0, atol=0.02)
    assert not torch.equal(tuned, start)


@pytest.mark.parametrize("name", ["base_1xb8-50e", "tiny_1xb4-4e"])
def test_pre_training_then_svf(tmp_path, pretrained, scenes, name):
    config = f"svf/own/svf_ridge_convvit-{name}_own.py"
    model = dict(backbone=dict(backbone=SMALL))
    options = svf.quick(config, scenes, None, model=model, size=48, checkpoint=str(pretrained))
    runner = make_runner(config, tmp_path, options)
    trained = runner.train().backbone.named_parameters()
    assert all(name.endswith("_factors.S") for name, p in trained if p.requires_grad)
    qkv = [layer for name, layer in runner.model.named_modules() if name.endswith(".qkv")]
    assert isinstance(qkv[-1], FactoredLinear)
    assert 0 <= runner.test()["fewshot/FB-IoU"] <= 100
    if "tiny" in name:  # in a process that has not imported the other plugin
        run_script("-c", f"import mmext_svf.apis as a; a.FewShotInferencer('{tmp_path}')")
    merged = FewShotInferencer(tmp_path).model.backbone
    assert_tuned_from(merged, pretrained, "blocks3.0.attn.qkv.weight")


def test_pre_training_then_spcl(tmp_path, pretrained, people):
    crops = people / "Market-1501-v15.09.15/bounding_box_train"
    model = dict(backbone=SMALL, neck=dict(in_channels=16), bn_group_size=4)
    options = spcl.quick(crops, model=model, checkpoint=str(pretrained))
    make_runner("spcl/own/spcl_convvit-base_1xb64-50e_own.py", tmp_path, options).train()
    inferencer = ReIDInferencer(tmp_path)
    assert inferencer(crops).shape == (48, 16)
    assert_tuned_from(inferencer.model.backbone, pretrained, "blocks3.0.attn.qkv.weight")
