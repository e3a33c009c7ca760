from collections import Counter

import pytest
import torch
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode

from mmext.kernels import linear
from mmext_mrmae.core.layers import TransformerBlock


class Ops(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.counts = Counter()

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        self.counts[func] += 1
        return func(*args, **(kwargs or {}))


@pytest.mark.parametrize("rows", [(), (1,), (700,), (3, 5, 2, 2)])
@pytest.mark.parametrize("outputs", [1, 40])
def test_linear_and_its_gradients_follow_the_formula(rows, outputs):
    shapes = (*rows, 96), (outputs, 48), (outputs,)
    x, weight, bias = inputs = [torch.randn(shape, requires_grad=True) for shape in shapes]
    upstream = torch.randn(*rows, outputs)
    ours, formula = (
        (y, *torch.autograd.grad(y, inputs, upstream))
        for y in (linear(x[..., ::2], weight, bias), x[..., ::2] @ weight.T + bias)
    )
    assert_close(ours, formula, rtol=1e-4, atol=1e-3)


@pytest.mark.parametrize(
    ("training", "mixed", "convs"), [(True, False, 4), (False, False, 0), (True, True, 0)]
)
def test_plain_linears_train_as_convs_in_fp32(training, mixed, convs):
    block = TransformerBlock(8, 2).train(training)
    assert type(block.attn.qkv) is type(block.mlp.fc2) is torch.nn.Linear
    with torch.autocast("cpu", enabled=mixed):
        loss = block(torch.randn(2, 5, 8)).sum()
    with Ops() as ops:
        loss.backward()
    assert ops.counts[torch.ops.aten.convolution_backward.default] == convs
