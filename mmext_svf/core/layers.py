"""What layers become under SVF.

Each changes class in place and keeps its tensors' names, its hooks and its place in any parent.
"""

from functools import cache
from typing import Any, ClassVar, cast

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from mmext_svf.core.factors import Factors
from mmext_svf.core.functional import FactoredConv, SignReLU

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
        factors = self.__dict__.get("_modules", {}).get(name + SUFFIX)
        return super().__getattr__(name) if factors is None else factors.rebuild()

    def factored(self) -> dict[str, Factors]:
        children = self.named_children()
        return {name.removesuffix(SUFFIX): m for name, m in children if isinstance(m, Factors)}

    def _load_from_state_dict(self, state_dict: dict[str, Tensor], prefix: str, *args: Any) -> None:
        for name, factors in self.factored().items():
            if prefix + name in state_dict and state_dict[prefix + name].shape == factors.shape:
                for part, value in factors.decompose(state_dict.pop(prefix + name)).items():
                    state_dict[f"{prefix}{name}{SUFFIX}.{part}"] = value
        super()._load_from_state_dict(state_dict, prefix, *args)


class _OneWeight(Factored):
    """Runs as one plain layer when no gradient is needed."""

    weight_factors: Factors
    _cached: tuple[Tensor, Tensor] | None = None

    def merged(self, scale: Tensor | None = None) -> Tensor:
        """Return the weight with its rows times ``scale``, reusing the last one if it holds."""
        factors = self.weight_factors
        if torch.is_grad_enabled() or factors.vectors_train:
            return self._scaled(scale)
        # Values are compared because fused optimisers and `.data` leave no other trace.
        key = torch.cat([factors.S.flatten(), *([] if scale is None else [scale])])
        if self._cached is None or not torch.equal(self._cached[0], key):
            self._cached = key, self._scaled(scale)
        return self._cached[1]

    def trains_values_alone(self) -> bool:
        return torch.is_grad_enabled() and not self.weight_factors.vectors_train

    def _scaled(self, scale: Tensor | None) -> Tensor:
        self._cached = None
        weight = self.weight_factors.rebuild()
        return weight if scale is None else weight * scale.view(-1, 1, 1, 1)

    def _apply(self, *args: Any, **kwargs: Any) -> Any:
        self._cached = None
        return super()._apply(*args, **kwargs)

    def _load_from_state_dict(self, *args: Any) -> None:
        self._cached = None
        super()._load_from_state_dict(*args)

    def restore(self) -> None:
        self.__dict__.pop("_cached", None)
        super().restore()


class FactoredLinear(_OneWeight):
    def forward(self, x: Tensor) -> Tensor:
        if not self.trains_values_alone():
            return F.linear(x, self.merged(), self.bias)
        factors = self.weight_factors
        return F.linear(F.linear(x, factors.V[0]) * factors.S[0], factors.U[0], self.bias)


class FactoredConv2d(_OneWeight):
    norm: "FrozenNorm | None" = None

    def fold(self, norm: "FrozenNorm") -> None:
        """Take over the work of ``norm``, which must be the only reader of this layer's output."""
        self.__dict__["norm"] = norm  # not as a child: its keys stay where they are
        norm.folded = True

    def forward(self, x: Tensor) -> Tensor:
        scale, bias = None, self.bias
        if self.norm is not None:
            scale, shift = self.norm.affine_map()
            bias = shift if bias is None else bias * scale + shift
        if not self.trains_values_alone() or x.ndim != 4 or getattr(scale, "requires_grad", False):
            return self._conv_forward(x, self.merged(scale), bias)
        padding = self.padding
        if isinstance(padding, str) or self.padding_mode != "zeros":
            mode = self.padding_mode.replace("zeros", "constant")
            x, padding = F.pad(x, self._reversed_padding_repeated_twice, mode), (0, 0)
        factors = self.weight_factors
        v = factors.V.flatten(0, 1)
        geometry = self.stride, padding, self.dilation
        return FactoredConv.apply(x, factors.U, factors.S, v, scale, bias, geometry)

    def restore(self) -> None:
        self.__dict__.pop("norm", None)
        super().restore()


class AlwaysEval(Variant):
    """Any norm layer, with its running statistics fixed."""

    def train(self, mode: bool = True) -> Any:
        return super().train(False)


class FrozenNorm(AlwaysEval):
    """A plain BN as a fixed affine map, which keeps nothing for the backward pass.

    It is no longer a BN by type, or SyncBN conversion would put a live one in its place.
    """

    keeps_type = False
    folded = False
    running_mean: Tensor
    running_var: Tensor
    weight: Tensor | None
    bias: Tensor | None
    eps: float

    def affine_map(self) -> tuple[Tensor, Tensor]:
        scale = (self.running_var + self.eps).rsqrt()
        if self.weight is None or self.bias is None:
            return scale, -self.running_mean * scale
        scale = scale * self.weight
        return scale, self.bias - self.running_mean * scale

    def forward(self, x: Tensor) -> Tensor:
        if self.folded:
            return x
        if not x.requires_grad:
            statistics = self.running_mean, self.running_var
            return F.batch_norm(x, *statistics, self.weight, self.bias, eps=self.eps)
        scale, shift = (t.to(x.dtype).view(-1, *[1] * (x.ndim - 2)) for t in self.affine_map())
        return torch.addcmul(shift, x, scale)

    def restore(self) -> None:
        self.__dict__.pop("folded", None)
        super().restore()


class LeanReLU(Variant):
    inplace: bool

    def forward(self, x: Tensor) -> Tensor:
        if torch.is_grad_enabled() and x.requires_grad:
            return SignReLU.apply(x, self.inplace)
        return F.relu(x, self.inplace)
