"""Stopping a diverged run while its checkpoints are still good."""

import math
from typing import Any

import torch
from mmengine.device import get_device
from mmengine.hooks import CheckpointHook, Hook
from mmengine.registry import HOOKS
from mmengine.runner import Runner

from mmext.engine.waiting import Later


@HOOKS.register_module()
class NonFiniteGuard(Hook):
    """Stops on a lasting non-finite loss, and before non-finite weights would be saved.

    It reads each loss a step later, when a GPU already has the next step to work on.

    Args:
        patience: Non-finite losses in a row that stop the run. fp16 recovers from a few.
    """

    priority = "NORMAL"

    def __init__(self, patience: int = 10) -> None:
        self.patience = patience
        self._streak = 0
        self._loss: Later | None = None

    def after_train_iter(
        self, runner: Runner, batch_idx: int, data_batch: Any, outputs: dict[str, Any]
    ) -> None:
        earlier, self._loss = self._loss, Later(outputs["loss"])
        if earlier is not None:
            self._streak = 0 if math.isfinite(earlier.read()) else self._streak + 1
        if self._streak >= self.patience:
            _stop(runner, f"The loss was not finite for {self._streak} iterations")
        if self.is_last_train_iter(runner) or any(
            self.every_n_train_iters(runner, hook.interval, hook.save_begin)
            for hook in runner.hooks
            if isinstance(hook, CheckpointHook) and not hook.by_epoch
        ):
            check_weights(runner)

    def after_train_epoch(self, runner: Runner) -> None:
        check_weights(runner)


def check_weights(runner: Runner) -> None:
    state = runner.model.state_dict()
    finite = torch.stack([tensor.isfinite().all().to(get_device()) for tensor in state.values()])
    for name, is_finite in zip(state, finite.tolist(), strict=True):
        if not is_finite:
            _stop(runner, f"{name} is not finite")


def _stop(runner: Runner, cause: str) -> None:
    raise FloatingPointError(
        f"{cause}, at iteration {runner.iter + 1}. The checkpoints in {runner.work_dir} are "
        "untouched. Use bf16 or fp32 instead of fp16, or start from one of them "
        "with load_from and a lower learning rate."
    )
