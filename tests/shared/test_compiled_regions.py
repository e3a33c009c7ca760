"""What a GPU compiles: each region is one graph, is compiled once, and gives eager's gradients.

Inductor takes seconds for a graph on a CPU. So it gets one region of each kind, and the others
are only traced.
"""

import copy
import logging

import pytest
import timm
import torch
from torch import nn
from torch._dynamo.utils import counters
from torch._inductor import config as inductor
from torch.testing import assert_close

from mmext import kernels
from mmext.backbones.resnet import ResNetBackbone
from mmext.compat import IS_RECENT_TORCH
from mmext.engine.compiling import Compiled, regions
from mmext_mrmae.core.clip_teacher import ClipTeacher
from mmext_mrmae.core.dense import DenseConvViT
from mmext_mrmae.core.encoder import ConvViT
from mmext_mrmae.core.pretext import PretextTask
from mmext_mrmae.core.timm_teacher import TimmTeacher
from mmext_spcl.core.network import InstanceBatchNorm
from mmext_spcl.core.norms import group_batch_norms
from mmext_svf import apply_svf
from mmext_svf.core.backbones import FewShotResNet, FewShotViT
from mmext_svf.core.heads import Baseline
from mmext_svf.core.ridge import RidgeHead
from mmext_svf.core.segmentor import Segmentor
from tests.mrmae.small import VIT_SIZES
from tests.svf.small import with_statistics

pytestmark = pytest.mark.skipif(not IS_RECENT_TORCH, reason="this torch is not compiled by default")

ARCH = dict(widths=(4, 4, 8), strides=(2, 2, 2), num_heads=2)
RESNET = dict(name="resnet50", pretrained=False, channels=(2, 2, 2, 2), zero_init_last=False)


@pytest.fixture(autouse=True)
def _fresh_compiler():
    torch.compiler.reset()
    counters.clear()
    # Finding the CPU's vector instructions and starting workers take longer than these graphs.
    with kernels.gpu_forms(), inductor.patch({"cpp.vec_isa_ok": False, "compile_threads": 1}):
        yield


def check(model, run, graphs, lowered=()):
    """Compare two steps of ``run(model)`` with eager's, in outputs, gradients and buffers.

    Args:
        graphs: How many the compiler may make in all.
        lowered: The names of the modules whose regions go through Inductor.
    """
    # With pytest's handlers on this logger, the compiler would write out every graph.
    logging.getLogger("torch.__trace").handlers.clear()
    plain, chosen = copy.deepcopy(model), [*map(model.get_submodule, lowered)]
    parts = {"inductor": [], "eager": []}
    for part in regions(model):
        parts["inductor" if part[0] in chosen else "eager"].append(part)
    assert len(parts["inductor"]) == len(lowered)
    first, second = (Compiled(v, dict(backend=k, fullgraph=True)) for k, v in parts.items())

    def step(network, seed):
        torch.manual_seed(seed)
        output = run(network)
        trained = [p for p in network.parameters() if p.requires_grad]
        gradients = torch.autograd.grad(output, trained, torch.randn(output.shape).to(output))
        with torch.no_grad():
            for parameter in trained:
                parameter.add_(0.01)
        return output, gradients, dict(network.named_buffers())

    for seed in range(2):
        with first.installed(), second.installed():
            found = step(model, seed)
        assert (first.has_failed, second.has_failed) == (False, False)
        assert counters["stats"]["unique_graphs"] == graphs
        assert_close(found, step(plain, seed), rtol=1e-3, atol=1e-4)


def test_mrmae(clip_args, tmp_path):
    encoder = ConvViT(dict(ARCH, depths=(2, 1, 2)), 32)
    torch.save(
        timm.create_model("vit_base_patch16_224", **VIT_SIZES).state_dict(), tmp_path / "a.pth"
    )
    teachers = (
        ClipTeacher(**clip_args),
        TimmTeacher(checkpoint=tmp_path / "a.pth", model_kwargs=VIT_SIZES),
    )
    task = PretextTask(encoder.arch, teachers, decoder=dict(width=8, depth=1, num_heads=2))
    nn.init.normal_(task.mimic_heads[0].weight)
    check(
        nn.ModuleDict(dict(encoder=encoder, task=task)),
        lambda m: sum(m.task(m.encoder, torch.randn(2, 3, 32, 32)).losses.values()),
        graphs=9,
        lowered=["encoder.blocks1.0", "encoder.blocks1.1", "task.decoder.blocks.0"],
    )


@pytest.mark.parametrize(
    ("bias", "lowered"), [("shared", ["blocks3.0", "blocks3.2"]), ("table", []), ("decomposed", [])]
)
def test_the_dense_backbone(monkeypatch, bias, lowered):
    if bias != "shared":
        monkeypatch.setattr(kernels, "BAND_ELEMENTS", 500)
    dense = dict(window_size=3, global_blocks=[1], position_bias=bias, layer_scale=True)
    backbone = DenseConvViT(dict(ARCH, depths=(1, 1, 3)), 32, drop_path_rate=0.3, dense=dense)
    for table in backbone.position_bias.parameters():
        nn.init.normal_(table)
    check(backbone, lambda m: m(torch.randn(2, 3, 32, 32))[-1], 7, lowered)


def segment(model):
    masks = torch.rand(2, 1, 28, 28).round()
    return model(torch.randn(2, 3, 28, 28), torch.randn(2, 1, 3, 28, 28), masks).logits


def test_svf_on_a_resnet():
    backbone = with_statistics(FewShotResNet(layers=(1, 1, 1, 3), **RESNET))
    apply_svf(backbone, stages=(2, 3, 4))
    model = Segmentor(backbone, Baseline(backbone.channels, 4)).train()
    check(model, segment, 7, ["backbone.layer2.0", "decode_head"])


def test_svf_on_a_vit():
    backbone = FewShotViT(out_indices=[-1], **VIT_SIZES)
    check(
        Segmentor(apply_svf(backbone, names="blocks"), RidgeHead()).train(),
        segment,
        2,
        ["backbone.blocks.0"],
    )


def test_spcl_on_a_resnet():
    backbone = ResNetBackbone(outputs=1, layers=(1, 1, 1, 3), **RESNET)
    backbone.layer1[0].bn1 = InstanceBatchNorm(2)
    group_batch_norms(backbone, 4, domain_specific=True)
    backbone.double()  # BN on so few channels magnifies rounding
    check(
        backbone, lambda m: m(torch.randn(16, 3, 64, 32).double())[0], 6, ["layer4.1", "layer4.2"]
    )
