"""What layers become under SVF: y = U (s * (V x)), among frozen layers that keep little."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from mmext_svf.core.factors import SUFFIX, Factors
from mmext_svf.core.functional import factored_conv2d, relu, saves_for_backward
from mmext_svf.core.variant import Variant


class Factored(Variant):
    """A layer whose weights are rebuilt from their factors whenever they are read.

    They are never kept: a write through ``.data``, as by a moving average, leaves no trace.
    It loads its own state dict, and also the plain layer's, which it then factors.
    """

    def __getattr__(self, name: str) -> Any:
        if name != "_modules" and name + SUFFIX in self._modules:  # unpickling starts with none
            return getattr(self, name + SUFFIX).rebuild()
        return super().__getattr__(name)

    def factored(self) -> dict[str, Factors]:
        children = self._modules.items()
        return {name.removesuffix(SUFFIX): m for name, m in children if isinstance(m, Factors)}

    def _load_from_state_dict(
        self, state_dict: dict[str, Tensor], prefix: str, metadata: dict[str, Any], *args: Any
    ) -> None:
        for name, factors in self.factored().items():
            if prefix + name in state_dict and state_dict[prefix + name].shape == factors.shape:
                weight = state_dict.pop(prefix + name)
                like = weight if metadata.get("assign_to_params_buffers") else factors.S
                for part, value in factors.decompose(weight, like).items():
                    state_dict[f"{prefix}{name}{SUFFIX}.{part}"] = value
        super()._load_from_state_dict(state_dict, prefix, metadata, *args)


class FactoredLinear(Factored):
    def forward(self, input: Tensor) -> Tensor:
        factors = self.weight_factors
        if not _runs_in_steps(factors):
            return F.linear(input, self.weight, self.bias)
        z = F.linear(input, factors.V[0])
        return F.linear(z * factors.values[0], factors.U[0], self.bias)


class FactoredConv2d(Factored):
    """The paper's three layers: a conv by V, a scale by s, and a 1x1 conv by U."""

    def forward(self, input: Tensor) -> Tensor:
        factors = self.weight_factors
        if not _runs_in_steps(factors):
            return self._conv_forward(input, self.weight, self.bias)
        padding = self.padding
        if isinstance(padding, str) or self.padding_mode != "zeros":
            mode = self.padding_mode.replace("zeros", "constant")
            input, padding = F.pad(input, self._reversed_padding_repeated_twice, mode), (0, 0)
        u, v = factors.U.flatten(0, 1)[..., None, None], factors.V.flatten(0, 1)
        geometry = self.stride, padding, self.dilation, self.groups
        return factored_conv2d(input, v, factors.values, u, self.bias, geometry)


def _runs_in_steps(factors: Factors) -> bool:
    """Three steps train s without the gradient of the whole weight. Otherwise one is faster."""
    # A trace is checked against a second one, made without gradients.
    return torch.is_grad_enabled() and not torch.jit.is_tracing() and not factors.vectors_train


class AlwaysEval(Variant):
    """Any norm layer, with its running statistics fixed."""

    def train(self, mode: bool = True) -> Any:
        return super().train(False)


class FrozenNorm(AlwaysEval):
    """A plain BN as a fixed affine map, which keeps nothing for the backward pass.

    It is no longer a BN by type, or SyncBN conversion would put a live one in its place.
    """

    keeps_type = False
    running_mean: Tensor
    running_var: Tensor
    weight: Tensor | None
    bias: Tensor | None
    eps: float

    def forward(self, input: Tensor) -> Tensor:
        if not saves_for_backward(input):
            statistics = self.running_mean, self.running_var
            return F.batch_norm(input, *statistics, self.weight, self.bias, eps=self.eps)
        scale = (self.running_var + self.eps).rsqrt() * (1 if self.weight is None else self.weight)
        shift = (0 if self.bias is None else self.bias) - self.running_mean * scale
        shape = -1, *[1] * (input.ndim - 2)
        scale, shift = (t.to(input.dtype).view(shape) for t in (scale, shift))
        return torch.addcmul(shift, input, scale)

    def _load_from_state_dict(self, state_dict: dict[str, Tensor], prefix: str, *args: Any) -> None:
        # As BN does: older files, torchvision's ImageNet weights among them, have no count.
        state_dict.setdefault(f"{prefix}num_batches_tracked", torch.tensor(0))
        super()._load_from_state_dict(state_dict, prefix, *args)


class LeanReLU(Variant):
    inplace: bool

    def forward(self, input: Tensor) -> Tensor:
        return relu(input, self.inplace)
