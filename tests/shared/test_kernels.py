import pytest
import torch
from torch.testing import assert_close

from mmext.kernels import linear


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
