"""Hooks that let a run be killed at any moment, and go on as if it had not been."""

import random
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import torch
from mmengine.dist import all_reduce, barrier, broadcast, is_main_process, master_only
from mmengine.hooks import CheckpointHook, Hook
from mmengine.registry import HOOKS
from mmengine.runner import Runner
from torch.nn.modules.batchnorm import _NormBase

from mmext.engine.history import REPORT
from mmext.engine.wrapping import bare_model
from mmext.io.checkpoints import numbered_checkpoints, position_of

_PENDING = "pending_gradients"


@HOOKS.register_module()
class SafeCheckpointHook(CheckpointHook):
    """Deletes an old checkpoint only once the new one is whole, and never another run's.

    When training starts, it moves the checkpoints that do not lead up to the resumed one, if any,
    into a folder ``earlier_*``.
    """

    def __init__(self, max_keep_ckpts: int = -1, **kwargs: Any) -> None:
        if kwargs.get("filename_tmpl"):
            raise ValueError("filename_tmpl cannot be set: --resume finds checkpoints by name.")
        super().__init__(**kwargs)
        for name in self.args:  # mmengine would pass it on, and fail, at the first save
            raise TypeError(f"SafeCheckpointHook got an unexpected keyword argument '{name}'")
        self.keep = max_keep_ckpts

    def before_train(self, runner: Runner) -> None:
        super().before_train(runner)
        barrier()  # another rank may still be loading one of the files
        self._set_aside(runner)

    def _save_checkpoint_with_step(self, runner: Runner, step: int, meta: dict[str, Any]) -> None:
        if not self.by_epoch:
            _align_ranks(runner)
        super()._save_checkpoint_with_step(runner, step, meta)
        self._prune()

    def _save_best_checkpoint(self, runner: Runner, metrics: dict[str, float]) -> None:
        """mmengine deletes the former best first, so it is not told of it."""
        former = self._best_paths()
        self._set_best_paths(dict.fromkeys(former))
        super()._save_best_checkpoint(runner, metrics)
        best = {key: path or former[key] for key, path in self._best_paths().items()}
        self._set_best_paths(best)
        for path in set(former.values()) - set(best.values()) if is_main_process() else ():
            if path and Path(path).parent.resolve() == Path(self.out_dir).resolve():
                Path(path).unlink(missing_ok=True)

    def _best_paths(self) -> dict[str | None, str | None]:
        """mmengine keeps one path for a single metric, and a dict for several."""
        return {
            None: getattr(self, "best_ckpt_path", None),
            **getattr(self, "best_ckpt_path_dict", {}),
        }

    def _set_best_paths(self, paths: dict[str | None, str | None]) -> None:
        self.best_ckpt_path = paths[None]
        self.best_ckpt_path_dict = {key: path for key, path in paths.items() if key}

    @master_only
    def _set_aside(self, runner: Runner) -> None:
        foreign = [
            *Path(self.out_dir).glob("best_*_[0-9]*.pth"),
            *numbered_checkpoints(self.out_dir),
        ]
        start = getattr(runner, "start", None)
        source = runner.iter and (start.source if start else self.out_dir)
        if source and Path(self.out_dir).resolve() in (
            Path(source).resolve(),
            Path(source).parent.resolve(),
        ):
            steps = getattr(runner, "epoch_steps", 0)
            now = (runner.epoch, steps) if self.by_epoch else (runner.iter, 0)
            foreign = [path for path in foreign if position_of(path) > now]
        if foreign:
            folder = Path(tempfile.mkdtemp(prefix=f"earlier_{runner.timestamp}_", dir=self.out_dir))
            folder.chmod(Path(self.out_dir).stat().st_mode)
            reports = [] if runner.iter else Path(self.out_dir).glob(REPORT)
            for path in (*foreign, *reports):
                path.rename(folder / path.name)
            runner.logger.warning(f"The checkpoints of an earlier run are now in {folder}")

    @master_only
    def _prune(self) -> None:
        """A checkpoint that SIGTERM left within an epoch serves only until the next one."""
        saved = numbered_checkpoints(self.out_dir)
        whole = [path for path in saved if not position_of(path)[1]]
        kept = {*(whole[-self.keep :] if self.keep > 0 else whole), *saved[-1:]}
        for path in set(saved) - kept:
            path.unlink()


def save_after_step(runner: Any) -> bool:
    """Save from within ``after_train_iter``, once the other hooks have had their turn.

    Returns:
        Whether the run has a hook to save with.
    """
    _align_ranks(runner)
    hooks = [hook for hook in runner.hooks if isinstance(hook, CheckpointHook)]
    for hook in hooks:
        hook.save_optimizer = hook.save_param_scheduler = True
        step = f"{runner.epoch}_step_{runner.epoch_steps}" if hook.by_epoch else runner.iter + 1
        hook._save_checkpoint_with_step(
            runner, step, dict(epoch=runner.epoch, iter=runner.iter + 1)
        )
    return bool(hooks)


@HOOKS.register_module()
class ExactResumeHook(Hook):
    """Leaves no training state outside the checkpoint.

    Each step's random draws follow from the seed, the rank and the step. Ahead of a checkpoint
    all ranks take the first one's BN statistics, and gradients that are still accumulating are
    averaged and saved.
    """

    priority = "VERY_HIGH"

    def __init__(self) -> None:
        self._loaded: dict[str, torch.Tensor] = {}

    def after_load_checkpoint(self, runner: Runner, checkpoint: dict[str, Any]) -> None:
        self._loaded = checkpoint.get(_PENDING, {})

    def before_train(self, runner: Runner) -> None:
        for name, gradient in self._loaded.items() if runner.iter else ():
            parameter = bare_model(runner).get_parameter(name)
            parameter.grad = gradient.to(parameter.device) * _loss_scale(runner)
        self._loaded = {}

    def before_train_iter(self, runner: Runner, batch_idx: int, data_batch: Any = None) -> None:
        seed = int(np.random.default_rng([runner.seed, runner.rank, runner.iter]).integers(2**32))
        random.seed(seed)
        np.random.seed(seed)
        torch.manual_seed(seed)

    def after_train_epoch(self, runner: Runner) -> None:
        _align_ranks(runner)

    def before_save_checkpoint(self, runner: Runner, checkpoint: dict[str, Any]) -> None:
        if "optimizer" in checkpoint and (pending := _pending(runner)):
            checkpoint[_PENDING] = {n: g.cpu() / _loss_scale(runner) for n, g in pending.items()}


def _align_ranks(runner: Runner) -> None:
    for module in bare_model(runner).modules():
        for buffer in module.buffers(recurse=False) if isinstance(module, _NormBase) else ():
            broadcast(buffer)
    for gradient in _pending(runner).values():
        all_reduce(gradient, "mean")


def _loss_scale(runner: Runner) -> float:
    scaler = getattr(runner.optim_wrapper, "loss_scaler", None)
    return 1.0 if scaler is None else scaler.get_scale()


def _pending(runner: Runner) -> dict[str, torch.Tensor]:
    return {n: p.grad for n, p in bare_model(runner).named_parameters() if p.grad is not None}
