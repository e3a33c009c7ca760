"""Running a shipped config inside the demo, behind a progress bar."""

from pathlib import Path
from typing import Any

from mmengine import Config
from mmengine.hooks import Hook
from mmengine.runner import Runner
from rich.progress import MofNCompleteColumn, Progress, TextColumn

from mmext.engine.runner import MMExtRunner
from mmext.io.shipped import CONFIGS


def build_runner(config: str, work_dir: Path, overrides: dict[str, Any]) -> Runner:
    """Build the runner of a shipped config, with ``overrides`` as in ``--cfg-options``."""
    cfg = Config.fromfile(CONFIGS / config)
    cfg.merge_from_dict({"work_dir": str(work_dir), "log_level": "ERROR", **overrides})
    return MMExtRunner.from_cfg(cfg)


def lasting(epochs: int) -> dict[str, Any]:
    """Return the overrides for a run that saves once, at its end, and is not validated."""
    length = {"train_cfg.max_epochs": epochs, "default_hooks.checkpoint.interval": epochs}
    return length | dict.fromkeys(("val_dataloader", "val_evaluator", "val_cfg"))


def train(runner: Runner, title: str) -> list[dict[str, float]]:
    """Train, and return the losses of every iteration."""
    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    with Progress(*columns, TextColumn("{task.fields[loss]}")) as progress:
        hook = _ProgressHook(progress, title)
        runner.register_hook(hook)
        runner.train()
    return hook.losses


class _ProgressHook(Hook):
    def __init__(self, progress: Progress, title: str) -> None:
        self.progress = progress
        self.task = progress.add_task(title, total=None, loss="")
        self.losses: list[dict[str, float]] = []

    def after_train_iter(
        self, runner: Runner, batch_idx: int, data_batch: Any, outputs: dict[str, Any]
    ) -> None:
        self.losses.append({name: value.item() for name, value in outputs.items()})
        loss = f"loss {self.losses[-1]['loss']:.3f}"
        self.progress.update(self.task, total=runner.max_iters, advance=1, loss=loss)
