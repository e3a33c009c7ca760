"""What a run shows while it trains or tests: a header, a progress bar and its scores."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from os.path import relpath
from typing import Any

from mmengine.dist import master_only
from mmengine.hooks import Hook
from tqdm import tqdm

from mmext.engine.facts import testing_facts, training_facts
from mmext.engine.history import counts_epochs, main_scores, score_history, shown
from mmext.engine.watching import watched_by
from mmext_app.screen import real_stdout, say, say_facts

_BAR = "{desc} {percentage:3.0f}%|{bar}| {remaining} left{postfix}"
_SECONDS_BETWEEN_LOSSES = 1  # reading a loss makes a GPU wait
_SMOOTHED_STEPS = 20


@contextmanager
def showing_progress(verbose: bool = False, title: str = "") -> Iterator["ProgressHook"]:
    """Show the runs that are built in this context."""
    hook = ProgressHook(verbose, title)
    try:
        with watched_by(lambda: hook):
            yield hook
    finally:
        hook.close_bars()


class ProgressHook(Hook):
    """On a terminal it shows a bar and each validation. Elsewhere it prints a line an epoch.

    Args:
        verbose: The log is on the screen, where it would tear a bar apart.
        title: For a run that is part of something larger. It then has no header. Braces hold a
            variable of its config, as in ``Fold {fold}``.

    Attributes:
        runner: The latest that has started.
        first_step: How many steps it had taken before.
    """

    priority = "HIGHEST"  # an epoch's line comes ahead of the next one's slow preparations

    def __init__(self, verbose: bool = False, title: str = "") -> None:
        self.has_bar, self.title = not verbose and sys.stderr.isatty(), title
        self.runner: Any = None
        self.first_step = 0
        self._bar: Any = None
        self._scoring_bar: Any = None

    def before_run(self, runner: Any) -> None:
        self.runner = runner

    @master_only
    def before_train(self, runner: Any) -> None:
        self._introduce(runner, training_facts(runner))
        self._steps = len(runner.train_dataloader)
        self.first_step, self._told = runner.iter, runner.iter or None
        self._started = self._loss_read = time.monotonic()
        self._bar = self._new_bar(
            self._place(runner, runner.iter + 1), runner.max_iters, runner.iter
        )

    @master_only
    def before_train_epoch(self, runner: Any) -> None:
        self._tell(runner)

    @master_only
    def before_train_iter(self, runner: Any, batch_idx: int, data_batch: Any = None) -> None:
        self._tell(runner)

    @master_only
    def after_train_iter(self, runner: Any, **_: Any) -> None:
        if not self._bar:
            return
        self._bar.set_description_str(self._place(runner, runner.iter + 1), refresh=False)
        if time.monotonic() - self._loss_read > _SECONDS_BETWEEN_LOSSES:
            self._loss_read = time.monotonic()
            self._bar.set_postfix_str(_loss(runner, _SMOOTHED_STEPS), refresh=False)
        self._bar.update()

    @master_only
    def after_train(self, runner: Any) -> None:
        self._tell(runner)
        self.close_bars()

    @master_only
    def before_val_epoch(self, runner: Any) -> None:
        self._scoring_bar = self._new_bar("Validating", len(runner.val_dataloader))

    @master_only
    def before_test_epoch(self, runner: Any) -> None:
        self._introduce(runner, testing_facts(runner))
        self._scoring_bar = self._new_bar("Testing", len(runner.test_dataloader))

    def after_val_iter(self, runner: Any, **_: Any) -> None:
        if self._scoring_bar:
            self._scoring_bar.update()

    def after_val_epoch(self, runner: Any, metrics: Any = None) -> None:
        if self._scoring_bar:
            self._scoring_bar.close()

    after_test_iter, after_test_epoch = after_val_iter, after_val_epoch

    def close_bars(self) -> None:
        for bar in filter(None, (self._scoring_bar, self._bar)):
            bar.close()

    def _new_bar(self, name: str, total: int, done: int = 0) -> Any:
        if not self.has_bar:
            return None
        # Without smoothing, the time left includes the validations and clusterings to come.
        style = dict(bar_format=_BAR, dynamic_ncols=True, leave=False, miniters=1, smoothing=0)
        return tqdm(desc=name, total=total, initial=done, **style)

    def _introduce(self, runner: Any, facts: dict[str, str]) -> None:
        if not self.title:
            say_facts(facts | {"Log": relpath(runner.logger.log_file)})

    def _place(self, runner: Any, step: int) -> str:
        place = f"Step {step}/{runner.max_iters}"
        if counts_epochs(runner):
            place = f"Epoch {-(-step // self._steps)}/{runner.max_epochs}"
        return f"{self.title.format_map(runner.cfg)}, {place.lower()}" if self.title else place

    def _tell(self, runner: Any) -> None:
        """Print a line if an epoch or a validation has ended since the last one."""
        step = runner.iter
        found = score_history(runner).get(step)
        ends_epoch = step and (step % self._steps == 0 or step == runner.max_iters)
        is_bar_enough = self.has_bar and real_stdout().isatty()
        if step == self._told or not (found or (ends_epoch and not is_bar_enough)):
            return
        self._told = step
        parts = [f"{name} {shown(score)}" for name, score in main_scores(found or {}).items()]
        if not step:
            return say("  ".join(["Before training", *parts]))
        parts.insert(0, _loss(runner, self._steps))
        if step < runner.max_iters and not is_bar_enough:
            pace = (time.monotonic() - self._started) / (step - self.first_step)
            parts.append(f"{tqdm.format_interval(pace * (runner.max_iters - step))} left")
        say("  ".join([self._place(runner, step), *filter(None, parts)]))


def _loss(runner: Any, steps: int) -> str:
    """Format the mean loss of the latest steps."""
    losses = runner.message_hub.log_scalars.get("train/loss")
    return "" if losses is None else f"loss {losses.mean(steps):.3f}"
