"""Compiled, a network under SVF is one graph with the gradients of the uncompiled one."""

import pytest
import timm
import torch
from torch import nn
from torch.testing import assert_close
from torchvision.models.resnet import Bottleneck

from benchmarks.measure import Step
from mmext.compat import COMPILER_FOLLOWS_FUNCTIONS
from mmext.kernels import gpu_forms
from mmext_svf import apply_svf
from mmext_svf.core import functional
from tests.svf.small import with_statistics


def plain_net():
    layers = nn.Conv2d(3, 8, 3), nn.ReLU(), nn.Conv2d(8, 8, 3), nn.BatchNorm2d(8), nn.ReLU(True)
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(8 * 4 * 4, 2))


def bottleneck():
    return Bottleneck(3, 4, 2, nn.Sequential(nn.Conv2d(3, 16, 1, 2), nn.BatchNorm2d(16)))


def odd_convs():
    return nn.Sequential(
        nn.Conv2d(3, 6, (1, 3), (2, 3), (0, 2), dilation=2),
        nn.Conv2d(6, 4, 3, padding=1, padding_mode="reflect", groups=2),
    )


def vit():
    return timm.models.VisionTransformer(8, 4, num_classes=3, embed_dim=8, depth=1, num_heads=2)


class Attention(nn.MultiheadAttention):
    """It reads its weights itself."""

    def __init__(self):
        super().__init__(8, 2)

    def forward(self, x):
        return super().forward(*x[0])[0]


@pytest.fixture(autouse=True)
def _fresh_compiler():
    torch.compiler.reset()


def results(model, call, x):
    output = call(x)
    inputs = [x, *(p for p in model.parameters() if p.requires_grad)]
    return output, torch.autograd.grad(output.square().sum(), inputs)


@pytest.mark.parametrize(
    ("build", "on_gpu"),
    [*((build, False) for build in (plain_net, bottleneck, vit, Attention)), (odd_convs, True)],
)
def test_gradients_are_the_uncompiled_ones(build, on_gpu):
    model = apply_svf(with_statistics(build()))
    x = torch.randn(2, 3, 8, 8, requires_grad=True)
    compiled = torch.compile(model, backend="aot_eager", fullgraph=True)
    for _ in range(2):
        with gpu_forms(on_gpu):
            found = results(model, compiled, x)
        assert_close(found, results(model, model, x), atol=1e-4, rtol=1e-4)
        for parameter in model.parameters():
            parameter.data.mul_(1.1)


@pytest.mark.skipif(not COMPILER_FOLLOWS_FUNCTIONS, reason="this torch's compiler is too old")
@gpu_forms()
def test_compiled_for_a_gpu_a_block_keeps_only_z_and_the_signs():
    model, x = apply_svf(with_statistics(bottleneck())), torch.randn(16, 3, 32, 32)
    compiled = torch.compile(model, backend="aot_eager_decomp_partition", fullgraph=True)
    large, small = 16 * 32 * 32, 16 * 16 * 16  # cells before and after the stride
    z, signs = 3 * large + (4 + 4 + 3) * small, 4 * large + (4 + 16) * small
    assert Step(model, lambda: compiled(x).sum()).saved_bytes() < 1.02 * (4 * z + signs)


def test_compiled_inference_follows_the_weights():
    model, x = apply_svf(with_statistics(plain_net())), torch.randn(2, 3, 8, 8)
    compiled = torch.compile(model, backend="aot_eager", fullgraph=True)
    for _ in range(2):
        expected = model(x)
        with torch.no_grad():
            assert_close(compiled(x), expected)
        model[0].weight_factors.U.data.neg_()


def test_a_relu_that_the_compiler_gives_up_on_keeps_its_gradient():
    # As after too many recompilations: this frame runs as it is, and what it calls is compiled.
    relu = torch.compiler.disable(lambda x: functional._SignReLU.apply(x, False), recursive=False)
    x = torch.randn(4, 16, requires_grad=True)
    torch.compile(lambda x: relu(x).sum().backward(), backend="aot_eager")(x)
    assert_close(x.grad, (x > 0).float())
