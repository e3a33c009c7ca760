"""Batch normalisation on fixed groups of images, optionally with a copy for the source domain."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.modules.batchnorm import _BatchNorm

from mmext.kernels import fuses

_AS_SOURCE = ContextVar("as_source", default=False)


class GroupedBatchNorm(_BatchNorm):
    """Normalises each run of ``group_size`` images alone, as if it had its own GPU.

    Only the first group moves the running statistics, as only the first GPU's survive in the
    authors' code. The layer's own tensors serve the target domain and keep their usual keys.

    Attributes:
        source: With domain-specific BN, the layer for the first half of each training batch.
    """

    def __init__(self, layer: _BatchNorm, group_size: int, domain_specific: bool = False) -> None:
        super().__init__(layer.num_features, layer.eps, layer.momentum, layer.affine)
        for name, tensor in layer.state_dict(keep_vars=True).items():
            setattr(self, name, tensor)
        self.group_size = group_size
        if domain_specific:
            self.source = GroupedBatchNorm(copy.deepcopy(layer), group_size)
        self.train(layer.training)

    def forward(self, x: Tensor) -> Tensor:
        source = getattr(self, "source", None)
        if not self.training:
            return source(x) if source and _AS_SOURCE.get() else super().forward(x)
        layers = [source, self] if source else [self]
        if len(x) % (self.group_size * len(layers)):
            raise ValueError(
                f"A process got {len(x) // len(layers)} images per domain, which is no multiple "
                f"of the BN group size, {self.group_size}."
            )
        if fuses(x) and self.affine and self.momentum is not None:
            return _in_one_pass(x, layers)
        groups = x.split(self.group_size)
        each = len(groups) // len(layers)
        outputs = [layers[i // each]._normalise(g, i % each == 0) for i, g in enumerate(groups)]
        return torch.cat(outputs) if len(outputs) > 1 else outputs[0]

    def _normalise(self, group: Tensor, first: bool) -> Tensor:
        if first:
            return super().forward(group)
        return F.batch_norm(group, None, None, self.weight, self.bias, True, 0.0, self.eps)

    def _check_input_dim(self, input: Tensor) -> None:
        """One class replaces the layers of every dimension."""

    def _load_from_state_dict(
        self, state_dict: dict[str, Tensor], prefix: str, *args: Any, **kwargs: Any
    ) -> None:
        """Weights from a network with plain BN go to both domains."""
        if hasattr(self, "source"):
            for name in self.source.state_dict():
                if prefix + name in state_dict:
                    state_dict.setdefault(f"{prefix}source.{name}", state_dict[prefix + name])
        super()._load_from_state_dict(state_dict, prefix, *args, **kwargs)


def _in_one_pass(x: Tensor, layers: list[Any]) -> Tensor:
    """Normalise all groups of all domains by one formula. Uncompiled, it would be the slower."""
    first, cells = layers[0], x.movedim(1, -1)
    groups = cells.reshape(len(layers), len(x) // len(layers) // first.group_size, -1, x.shape[1])
    groups = groups if x.dtype == torch.float64 else groups.float()
    variance, mean = torch.var_mean(groups, 2, correction=0, keepdim=True)
    with torch.no_grad():
        unbiased = variance * (groups.shape[2] / (groups.shape[2] - 1))
        for domain, layer in enumerate(layers):
            for running, batch in ((layer.running_mean, mean), (layer.running_var, unbiased)):
                running.copy_(running * (1 - layer.momentum) + batch[domain, 0, 0] * layer.momentum)
            layer.num_batches_tracked.add_(1)
    weight = torch.stack([layer.weight for layer in layers])[:, None, None]
    bias = torch.stack([layer.bias for layer in layers])[:, None, None]
    output = (groups - mean) * ((variance + first.eps).rsqrt() * weight) + bias
    return output.to(x.dtype).reshape(cells.shape).movedim(-1, 1)


def group_batch_norms(root: nn.Module, group_size: int, domain_specific: bool = False) -> None:
    """Replace every BN layer below ``root`` with a ``GroupedBatchNorm``, in place."""
    if group_size < 2:
        raise ValueError(f"The BN group size must be at least 2; got {group_size}.")
    for name, child in list(root.named_children()):
        if type(child) in (nn.BatchNorm1d, nn.BatchNorm2d, nn.SyncBatchNorm):
            setattr(root, name, GroupedBatchNorm(child, group_size, domain_specific))  # type: ignore[arg-type]
        elif isinstance(child, _BatchNorm):  # it may do more than normalise
            raise TypeError(f"Cannot group {type(child).__name__}: use a backbone with plain BN.")
        else:
            group_batch_norms(child, group_size, domain_specific)


def copy_to_source(root: nn.Module) -> None:
    """Start the source domain's BN layers from the target's."""
    for layer in root.modules():
        if isinstance(layer, GroupedBatchNorm) and hasattr(layer, "source"):
            layer.source.load_state_dict(layer.state_dict(), strict=False)


@contextmanager
def source_domain(enabled: bool = True) -> Iterator[None]:
    """In this thread, have eval mode use the source domain's BN instead of the target's."""
    token = _AS_SOURCE.set(enabled)
    try:
        yield
    finally:
        _AS_SOURCE.reset(token)


def is_source(test_domain: str) -> bool:
    if test_domain not in ("target", "source"):
        raise ValueError(f"test_domain must be 'target' or 'source'; got '{test_domain}'.")
    return test_domain == "source"
