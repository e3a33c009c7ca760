"""Running a shipped config inside the demo."""

from pathlib import Path
from typing import Any

from mmengine.runner import Runner

from mmext.engine.overrides import with_overrides
from mmext.engine.report import ReportHook
from mmext.engine.runner import MMExtRunner
from mmext.io.shipped import CONFIGS
from mmext_app.progress import ProgressHook


def build_runner(config: str, work_dir: Path, overrides: dict[str, Any]) -> Runner:
    """Build the runner of a shipped config, with ``overrides`` as in ``--cfg-options``."""
    cfg = with_overrides(CONFIGS / config, {"work_dir": str(work_dir), **overrides})
    return MMExtRunner.from_cfg(cfg)


def lasting(epochs: int) -> dict[str, Any]:
    """Return the overrides for a run that saves once, at its end, and is not validated."""
    length = {"train_cfg.max_epochs": epochs, "default_hooks.checkpoint.interval": epochs}
    return length | dict.fromkeys(("val_dataloader", "val_evaluator", "val_cfg"))


def train(runner: Runner, title: str) -> None:
    """Train behind a progress bar, and leave a report."""
    runner.register_hook(ProgressHook(title=title))
    runner.register_hook(ReportHook(f"mmext demo {Path(runner.work_dir).parent.name}"))
    runner.train()
