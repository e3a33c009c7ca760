"""Stepping an optimiser with few kernels, while it keeps the groups that its config gave it."""

from typing import Any

import torch
from torch import Tensor
from torch.optim import SGD, Adam, AdamW, Optimizer

from mmext.compat import IS_RECENT_TORCH


class MergedSteps:
    """Has ``optimizer.step`` see groups with equal settings as one, and use Adam's fused kernel.

    mmengine makes a group of each tensor, and each group costs its own kernels. The groups are
    merged anew for each step alone, so schedulers, hooks and checkpoints see the usual ones.
    """

    def __init__(self, optimizer: Optimizer) -> None:
        self._optimizer = optimizer
        self._own_groups = optimizer.param_groups
        # SGD's fused kernel fails on a tensor whose first gradient comes after the others'.
        self._fuses = IS_RECENT_TORCH and type(optimizer) is not SGD and _can_fuse(optimizer)
        if self._fuses:
            for parameter, state in optimizer.state.items():
                state.update({key: _for_fused_kernel(v, parameter) for key, v in state.items()})
        self._handles = [
            optimizer.register_step_pre_hook(self._merge),
            optimizer.register_step_post_hook(self._unmerge),
        ]

    @staticmethod
    def suits(optimizer: object) -> bool:
        """Whether it treats each tensor alone. Others may keep state for a group."""
        return type(optimizer) in (Adam, AdamW, SGD)

    def __str__(self) -> str:
        name = "fused " * self._fuses + type(self._optimizer).__name__
        own, merged = len(self._optimizer.param_groups), len(self._merged_groups())
        return name + f" with {own} groups merged into {merged}" * (merged < own)

    def remove(self) -> None:
        for handle in self._handles:
            handle.remove()

    def _merged_groups(self) -> list[dict[str, Any]]:
        names = [*self._optimizer.defaults]
        settings: list[list[Any]] = []
        merged: list[dict[str, Any]] = []
        for group in self._optimizer.param_groups:
            if (own := [*map(group.get, names)]) not in settings:
                settings.append(own)
                merged.append({**group, "params": [], **({"fused": True} if self._fuses else {})})
            merged[settings.index(own)]["params"] += group["params"]
        return merged

    def _merge(self, optimizer: Optimizer, *_: object) -> None:
        self._own_groups, optimizer.param_groups = optimizer.param_groups, self._merged_groups()

    def _unmerge(self, optimizer: Optimizer, *_: object) -> None:
        optimizer.param_groups = self._own_groups


def _can_fuse(optimizer: Optimizer) -> bool:
    """A config that chooses an implementation keeps it."""
    return all(
        group["fused"] is not False
        and group["foreach"] is None
        and not group["differentiable"]
        and all(_is_dense(p) and p.is_floating_point() for p in group["params"] if p.requires_grad)
        for group in optimizer.param_groups
    )


def _is_dense(tensor: Tensor) -> bool:
    return torch.empty_like(tensor, device="meta").stride() == tensor.stride()


def _for_fused_kernel(value: Tensor, parameter: Tensor) -> Tensor:
    """Resumed state must lie in memory as its parameter does, with the step count on its device."""
    if value.shape != parameter.shape or not value.ndim:
        return value.to(parameter.device)
    return torch.empty_like(parameter).copy_(value)
