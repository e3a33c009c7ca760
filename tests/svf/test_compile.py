"""Compiled, a network under SVF is one graph with the gradients of the uncompiled one."""

import pytest
import timm
import torch
from torch import nn
from torch.testing import assert_close
from torchvision.models.resnet import Bottleneck

from mmext_svf import apply_svf
from mmext_svf.core import functional
from tests.svf.small import with_statistics


def plain_net():
    layers = nn.Conv2d(3, 8, 3), nn.ReLU(), nn.Conv2d(8, 8, 3), nn.BatchNorm2d(8), nn.ReLU(True)
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(8 * 4 * 4, 2))


def bottleneck():
    return Bottleneck(3, 4, 2, nn.Sequential(nn.Conv2d(3, 16, 1, 2), nn.BatchNorm2d(16)))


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
    ("build", "backend"),
    [
        *((build, "aot_eager") for build in (plain_net, bottleneck, vit, Attention)),
        (bottleneck, "inductor"),
    ],
)
def test_gradients_are_the_uncompiled_ones(build, backend):
    model = apply_svf(with_statistics(build()))
    x = torch.randn(2, 3, 8, 8, requires_grad=True)
    compiled = torch.compile(model, backend=backend, fullgraph=True)
    for _ in range(2):
        assert_close(results(model, compiled, x), results(model, model, x), atol=1e-4, rtol=1e-4)
        for parameter in model.parameters():
            parameter.data.mul_(1.1)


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
