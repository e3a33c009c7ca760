"""Running a factored conv and the frozen BN after it as one layer, which saves two passes."""

from collections.abc import Iterable
from functools import partial
from itertools import pairwise
from typing import Any

from torch import Tensor, nn
from torch.nn.modules import module as all_modules

from mmext_svf.core.functional import is_eager
from mmext_svf.core.layers import FactoredConv2d, FrozenNorm, Variant

# In these blocks convN feeds bnN and nothing else. Names alone would not prove that.
_RESIDUAL_BLOCKS = {
    f"{package}.resnet.{block}"
    for package in (
        "mmdet.models.backbones",
        "mmpretrain.models.backbones",
        "mmseg.models.backbones",
        "timm.models",
        "torchvision.models",
    )
    for block in ("BasicBlock", "Bottleneck")
}
_HOOKS = ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks")


def fold_norms(module: nn.Module) -> None:
    """Let each ``Sequential`` and known residual block in ``module`` fold its BNs."""
    for parent in module.modules():
        kind = type(parent)
        known = kind is nn.Sequential or f"{kind.__module__}.{kind.__name__}" in _RESIDUAL_BLOCKS
        if known and not getattr(parent, "with_plugins", False) and _pairs(parent):
            Folding.adopt(parent)


class Folding(Variant):
    """Runs its own ``forward`` on a stand-in whose convs do their BNs' work.

    The layers themselves stay as they are, so each can still be called, hooked or replaced.
    """

    def forward(self, x: Tensor) -> Tensor:
        if not is_eager():
            return super().forward(x)
        layers: dict[str, Any] = dict(self._modules)
        for conv, norm in _pairs(self):
            if not (_is_hooked(layers[conv]) or _is_hooked(layers[norm])):
                layers[conv] = partial(layers[conv].forward_through, layers[norm])
                layers[norm] = lambda y: y
        plain = self._classes[1]
        stand_in = object.__new__(plain)
        vars(stand_in).update(vars(self), _modules=layers)
        return plain.forward(stand_in, x)


def _pairs(parent: nn.Module) -> list[tuple[str, str]]:
    """The names of each factored conv and of the frozen BN that alone reads its output."""
    layers = parent._modules
    names: Iterable[tuple[str, str]] = (
        pairwise(layers)
        if isinstance(parent, nn.Sequential)
        else ((f"conv{i}", f"bn{i}") for i in "123")
    )
    return [
        (conv, norm)
        for conv, norm in names
        if isinstance(layers.get(conv), FactoredConv2d) and isinstance(layers.get(norm), FrozenNorm)
    ]


def _is_hooked(layer: nn.Module) -> bool:
    return any(getattr(layer, name) or getattr(all_modules, f"_global{name}") for name in _HOOKS)
