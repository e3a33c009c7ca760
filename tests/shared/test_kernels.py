from collections import Counter

import pytest
import torch
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode

from mmext.kernels import gpu_forms, linear, solve_positive
from mmext_mrmae.core.layers import TransformerBlock
from tests.helpers import DEVICES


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


@pytest.mark.parametrize("device", DEVICES)
@gpu_forms()
def test_the_solver_that_never_waits_has_torchs_values_and_gradients(device):
    x = torch.randn(3, 20, 6, dtype=torch.double, device=device, requires_grad=True)
    matrix, right = x.mT @ x, x[:, :6, :2].sin()
    with Ops() as ops:
        ours = solve_positive(matrix, right)
    assert not any("check_errors" in str(op) for op in ops.counts)
    results = [
        (solution, torch.autograd.grad(solution.exp().sum(), x, retain_graph=True))
        for solution in (ours, torch.linalg.solve(matrix, right))
    ]
    assert_close(*results)
    signs = matrix.new_tensor([1, -1, 1]).view(3, 1, 1)
    assert solve_positive(signs * matrix, right).isnan()[:, 0, 0].tolist() == [False, True, False]
