"""What layers become under SVF.

Each changes class in place and keeps its tensors' names, its hooks and its place in any parent.
"""

from functools import cache
from typing import Any, ClassVar, cast

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from mmext_svf.core.factors import Factors
from mmext_svf.core.functional import conv2d, relu, saves_for_backward, scale_rows

SUFFIX = "_factors"
"""A layer holds the factors of its ``weight`` as ``weight_factors``."""


class Variant(nn.Module):
    """Behaviour that a layer takes on with ``adopt`` and sheds with ``restore``."""

    keeps_type: ClassVar[bool] = True
    _classes: ClassVar[tuple[type["Variant"], type[nn.Module]]]

    @classmethod
    def adopt(cls, layer: nn.Module) -> None:
        layer.__class__ = _combine(cast(Any, cls), cast(Any, type(layer)))

    def restore(self) -> None:
        cast(nn.Module, self).__class__ = self._classes[1]

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        return _blank, self._classes, self.__getstate__()


@cache
def _combine(variant: Any, plain: Any) -> type[nn.Module]:
    bases = (variant, plain) if variant.keeps_type else (variant,)
    return type(f"SVF{plain.__name__}", bases, {"_classes": (variant, plain)})


def _blank(variant: Any, plain: Any) -> nn.Module:
    return object.__new__(_combine(variant, plain))


class Factored(Variant):
    """A layer whose weights are rebuilt from their factors whenever they are read.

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


class _OneWeight(Factored):
    """Trains in the paper's three steps, V, S and U, which need no gradient of the whole weight.

    Otherwise it is the plain layer. That weight is never kept: a write through ``.data``, as by a
    moving average, leaves no trace by which to tell that it is out of date.
    """

    weight_factors: Factors

    def runs_in_steps(self) -> bool:
        # A trace is checked against a second one, made without gradients.
        records = torch.is_grad_enabled() and not torch.jit.is_tracing()
        return records and not self.weight_factors.vectors_train


class FactoredLinear(_OneWeight):
    def forward(self, input: Tensor) -> Tensor:
        factors = self.weight_factors
        if not self.runs_in_steps():
            return F.linear(input, factors.rebuild(), self.bias)
        return F.linear(F.linear(input, factors.V[0]) * factors.S[0], factors.U[0], self.bias)


class FactoredConv2d(_OneWeight):
    def forward(self, input: Tensor) -> Tensor:
        return self._convolve(input, None, self.bias)

    def forward_through(self, norm: "FrozenNorm", x: Tensor) -> Tensor:
        """Return ``norm(self(x))``, with ``norm`` folded into the weight and the bias."""
        scale, shift = (t.to(self.weight_factors.S.dtype) for t in norm.affine_map())
        return self._convolve(x, scale, shift if self.bias is None else self.bias * scale + shift)

    def _convolve(self, x: Tensor, scale: Tensor | None, bias: Tensor | None) -> Tensor:
        factors = self.weight_factors
        if not self.runs_in_steps():
            return self._conv_forward(x, scale_rows(factors.rebuild(), scale), bias)
        padding = self.padding
        if isinstance(padding, str) or self.padding_mode != "zeros":
            mode = self.padding_mode.replace("zeros", "constant")
            x, padding = F.pad(x, self._reversed_padding_repeated_twice, mode), (0, 0)
        u, v = factors.U.flatten(0, 1)[..., None, None], factors.V.flatten(0, 1)
        z = conv2d(x, v, None, None, self.stride, padding, self.dilation, self.groups)
        return conv2d(z * factors.S.view(-1, 1, 1).to(z.dtype), u, scale, bias, groups=self.groups)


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

    def affine_map(self) -> tuple[Tensor, Tensor]:
        scale = (self.running_var + self.eps).rsqrt()
        if self.weight is not None:
            scale = scale * self.weight
        shift = -self.running_mean * scale
        return scale, shift if self.bias is None else shift + self.bias

    def forward(self, input: Tensor) -> Tensor:
        if not saves_for_backward(input):
            statistics = self.running_mean, self.running_var
            return F.batch_norm(input, *statistics, self.weight, self.bias, eps=self.eps)
        shape = -1, *[1] * (input.ndim - 2)
        scale, shift = (t.to(input.dtype).view(shape) for t in self.affine_map())
        return torch.addcmul(shift, input, scale)

    def _load_from_state_dict(self, state_dict: dict[str, Tensor], prefix: str, *args: Any) -> None:
        # As BN does: older files, torchvision's ImageNet weights among them, have no count.
        state_dict.setdefault(f"{prefix}num_batches_tracked", torch.tensor(0))
        super()._load_from_state_dict(state_dict, prefix, *args)


class LeanReLU(Variant):
    inplace: bool

    def forward(self, input: Tensor) -> Tensor:
        return relu(input, self.inplace)
