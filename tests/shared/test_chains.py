"""Pre-training on unlabelled images, then each of the other two methods on that backbone."""

import pytest
import torch
from torch.testing import assert_close

from mmext.io.weights import read_weights
from mmext_spcl.apis import ReIDInferencer
from mmext_svf.apis import FewShotInferencer
from mmext_svf.core.layers import FactoredLinear
from tests.helpers import make_runner, run_script
from tests.mrmae.small import ARCH
from tests.spcl import small as spcl
from tests.svf import small as svf
from tests.svf.oracles import assert_moved_by_gradients, counted_scores

SMALL = dict(arch=dict(ARCH, _delete_=True))


@pytest.fixture(scope="module")
def pretrained(tmp_path_factory, methods):
    folder = tmp_path_factory.mktemp("pretrained")
    make_runner(methods["mrmae"], folder).train()
    return folder


def start_and_end(backbone, pretrained):
    """One weight as it was pre-trained, and as ``backbone`` has it."""
    key = "blocks3.0.attn.qkv.weight"
    return read_weights(pretrained)[f"backbone.{key}"], backbone.state_dict()[key].cpu()


@pytest.mark.parametrize("name", ["base_1xb8-50e", "tiny_1xb4-4e"])
def test_pre_training_then_svf(tmp_path, pretrained, scenes, name):
    config = f"svf/own/svf_ridge_convvit-{name}_own.py"
    model = dict(backbone=dict(backbone=SMALL))
    options = svf.quick(config, scenes, None, model=model, size=48, checkpoint=str(pretrained))
    options["test_evaluator.output_dir"] = str(tmp_path / "out")
    runner = make_runner(config, tmp_path, options)
    trained = runner.train().backbone.named_parameters()
    assert all(name.endswith("_factors.S") for name, p in trained if p.requires_grad)
    qkv = [layer for name, layer in runner.model.named_modules() if name.endswith(".qkv")]
    assert isinstance(qkv[-1], FactoredLinear)
    scores = runner.test()
    assert scores["fewshot/mIoU"] > 0
    assert scores == pytest.approx(counted_scores(tmp_path / "out"))
    if "tiny" in name:  # in a process that has not imported the other plugin
        run_script("-c", f"import mmext_svf.apis as a; a.FewShotInferencer('{tmp_path}')")
    start, end = start_and_end(FewShotInferencer(tmp_path).model.backbone, pretrained)
    u, initial, v = torch.linalg.svd(start.double(), full_matrices=False)
    values = read_weights(tmp_path)["backbone.blocks3.0.attn.qkv.weight_factors.S"][0]
    assert_close(end, ((u * values) @ v).float())
    assert_moved_by_gradients(values, initial)


def test_pre_training_then_spcl(tmp_path, pretrained, people):
    crops = people / "Market-1501-v15.09.15/bounding_box_train"
    model = dict(backbone=SMALL, neck=dict(in_channels=16), bn_group_size=4)
    options = spcl.quick(crops, model=model, checkpoint=str(pretrained))
    make_runner("spcl/own/spcl_convvit-base_1xb64-50e_own.py", tmp_path, options).train()
    inferencer = ReIDInferencer(tmp_path)
    assert inferencer(crops).shape == (48, 2 * 16)  # beside the start's features
    start, end = start_and_end(inferencer.model.backbone, pretrained)
    assert_close(end, start, rtol=0, atol=0.02)
    assert_moved_by_gradients(end, start)
