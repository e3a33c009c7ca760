"""Putting a network under singular value fine-tuning, and taking it out again."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar

import torch
from torch import nn
from torch.nn.modules.batchnorm import _BatchNorm, _NormBase

from mmext_svf.core.factors import SUFFIX, Factors, factors_in
from mmext_svf.core.layers import (
    AlwaysEval,
    Factored,
    FactoredConv2d,
    FactoredLinear,
    FrozenNorm,
    LeanReLU,
)
from mmext_svf.core.targets import select_layers
from mmext_svf.core.variant import Variant

M = TypeVar("M", bound=nn.Module)

_WEIGHTS = ("weight", "in_proj_weight", "q_proj_weight", "k_proj_weight", "v_proj_weight")
_TRAINED_BEFORE = "_trained_before_svf"


def apply_svf(
    module: M,
    *,
    stages: int | Sequence[int] | None = None,
    names: str | Sequence[str] | None = None,
    kernel_sizes: int | Sequence[int] | None = None,
) -> M:
    """Factor the module's convs and linears in place, so that only their singular values train.

    Everything else is frozen, and BN keeps its running statistics also in train mode. Load the
    pre-trained weights first, and build the optimiser afterwards. A weight that a chosen layer
    shares with others in ``module``, such as an embedding, stays one weight and is tuned in all.

    Args:
        stages: Only these stages, counted from 1: ``layer2`` or ``stages.1`` is stage 2.
        names: Only layers that match, or lie under, one of these shell patterns.
        kernel_sizes: Only convs with these square kernels.

    Raises:
        ValueError: If a value matches no layer, or a layer is already factored. Nothing changes.
    """
    layers = select_layers(module, stages, names, kernel_sizes)
    for factors, weight in factor_layers(module, layers):
        factors.fill(weight)
    return module


def merge_svf(module: M) -> M:
    """Turn factored layers back into plain ones, in place, with their original state-dict keys.

    What was trainable before ``apply_svf`` is trainable again.

    Raises:
        ValueError: If no layer is factored.
    """
    with torch.no_grad():
        weights = {f: nn.Parameter(f.rebuild(), requires_grad=False) for f in _applied(module)}
    for layer in list(module.modules()):
        factored = layer.factored() if isinstance(layer, Factored) else {}
        if isinstance(layer, Variant):
            layer.restore()
        for name, factors in factored.items():
            delattr(layer, name + SUFFIX)
            layer.register_parameter(name, weights[factors])
        for name, trained in layer.__dict__.pop(_TRAINED_BEFORE, {}).items():
            parameter = layer._parameters[name] = layer._parameters.pop(name)  # the original order
            if parameter is not None:
                parameter.requires_grad_(trained)
    return module


def count_trainable(module: nn.Module) -> tuple[int, int]:
    """Return how many values train, and how many parameters the network has without factors."""
    trainable = sum(p.numel() for p in module.parameters() if p.requires_grad)
    total = sum(p.numel() for p in module.parameters())
    for factors in factors_in(module).values():
        total += factors.shape.numel() - sum(p.numel() for p in factors.parameters())
    return trainable, total


@contextmanager
def disable_svf(module: nn.Module) -> Iterator[None]:
    """Give the pre-trained outputs in this context. The state dict keeps the tuned values.

    Raises:
        ValueError: If no layer is factored, or if U or V train, whose start is not kept.
    """
    before = {factors: factors.enabled for factors in _applied(module)}
    if any(factors.vectors_train for factors in before):
        raise ValueError("SVF cannot be switched off while U or V train.")
    try:
        _switch(dict.fromkeys(before, False))
        yield
    finally:
        _switch(before)


def freeze(module: nn.Module) -> None:
    """Freeze all parameters and running statistics, and make BN and ReLU keep little."""
    for layer in module.modules():
        flags = {n: p is not None and p.requires_grad for n, p in layer._parameters.items()}
        layer.__dict__.setdefault(_TRAINED_BEFORE, flags)
        if isinstance(layer, Variant):
            continue
        if isinstance(layer, _NormBase) and layer.running_mean is not None:
            plain = type(layer).forward in (_BatchNorm.forward, nn.SyncBatchNorm.forward)
            (FrozenNorm if plain else AlwaysEval).adopt(layer.eval())
        elif type(layer) is nn.ReLU:
            LeanReLU.adopt(layer)
    module.requires_grad_(False)


def factor_layers(
    module: nn.Module, layers: dict[str, nn.Module]
) -> Iterable[tuple[Factors, nn.Parameter]]:
    """Freeze ``module`` and give ``layers`` empty factors. Return each with its former weight."""
    if factors_in(module):
        raise ValueError("SVF is already applied here. Call merge_svf before applying it again.")
    for path, layer in layers.items():
        if not weight_names(layer):
            raise ValueError(
                f"Cannot factor {path or 'the layer'}: its weight is computed, as by weight_norm. "
                "Remove that first, or choose other layers."
            )
    freeze(module)
    made = {
        weight: Factors(weight, getattr(layer, "groups", 1))
        for layer in layers.values()
        for weight in map(layer.get_parameter, weight_names(layer))
    }
    for layer in list(module.modules()):  # not only the chosen ones: tied weights stay tied
        held = {name: made[p] for name, p in layer._parameters.items() if p in made}
        for name, factors in held.items():
            delattr(layer, name)
            layer.add_module(name + SUFFIX, factors)
        if held:
            _variant(layer, held.get("weight")).adopt(layer)
    return [(factors, weight) for weight, factors in made.items()]


def weight_names(layer: nn.Module) -> list[str]:
    return [name for name in _WEIGHTS if layer._parameters.get(name) is not None]


def _applied(module: nn.Module) -> Iterable[Factors]:
    if not (found := factors_in(module)):
        raise ValueError(f"{type(module).__name__} has no factored layer: call apply_svf first.")
    return found.values()


def _switch(settings: dict[Factors, bool]) -> None:
    for factors, enabled in settings.items():
        factors.enabled = enabled
    if torch.__version__ < "2.5":  # its compiled graphs do not notice a module's attribute change
        torch.compiler.reset()


def _variant(layer: nn.Module, factors: Factors | None) -> type[Factored]:
    """Only a layer that is known to do nothing else with its weight can run in three steps."""
    kind: Any = type(layer)
    if factors is None or len(factors.S) != getattr(layer, "groups", 1):
        return Factored
    if kind.forward is nn.Conv2d.forward and kind._conv_forward is nn.Conv2d._conv_forward:
        return FactoredConv2d
    return FactoredLinear if kind.forward is nn.Linear.forward else Factored
