"""Matrix products by the faster of torch's two CPU libraries."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from torch import Tensor, nn
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode

from mmext.compat import cpu_autocasts


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None, as_conv: bool = True) -> Tensor:
    """``F.linear``, as a 1x1 conv on a CPU without autocast.

    There torch gives products to MKL and convs to oneDNN, which is twice as fast on an AMD CPU
    with AVX-512, and as fast with AVX2.
    """
    if not as_conv or not x.is_cpu or cpu_autocasts():
        return F.linear(x, weight, bias)
    row = x.reshape(1, 1, -1, x.shape[-1]).permute(0, 3, 1, 2)
    output = F.conv2d(row, weight[..., None, None], bias)
    return output.permute(0, 2, 3, 1).reshape(*x.shape[:-1], len(weight))


class Linear(nn.Linear):
    """Trains through ``linear``. In eval mode it is a plain layer, and is exported as one."""

    def forward(self, x: Tensor) -> Tensor:
        return linear(x, self.weight, self.bias, self.training)


class RoutedLinears(TorchFunctionMode):
    """A context in which the plain ``F.linear`` calls of another library's model are ``linear``."""

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: object,
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
    ) -> Any:
        return (linear if func is F.linear and not kwargs else func)(*args, **(kwargs or {}))
