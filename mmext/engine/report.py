"""The hook that gathers what goes into a run's ``report.html``."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from mmengine.dist import master_only
from mmengine.hooks import Hook
from PIL import Image

from mmext.engine.facts import training_facts
from mmext.engine.history import (
    REPORT,
    counts_epochs,
    main_scores,
    outcomes,
    position,
    score_history,
)
from mmext.engine.report_page import Curves, draw_curves, report_page
from mmext.engine.samples import Panel, class_names, draw_prediction, draw_sheet
from mmext.io.writing import written_whole
from mmext.messages import first_line

_COMMANDS = "mmext/commands"
_SAMPLES = 8
_SECONDS_BETWEEN_DRAFTS = 60


class ReportHook(Hook):
    """Writes ``report.html`` when training ends, and drafts of it along the way.

    Another hook adds images with a method ``report_images(runner)``, which returns them by title.

    Args:
        command: The command line that started the run.
    """

    priority = "LOWEST"

    def __init__(self, command: str) -> None:
        self.command = command
        self._drawn: list[list[Panel]] = []
        self._seen = 0
        self._before: dict[str, Image.Image] = {}
        self._latest: dict[str, Image.Image] = {}

    def before_train(self, runner: Any) -> None:
        self._first_step, self._written = runner.iter, time.monotonic()
        earlier = runner.message_hub.get_info(_COMMANDS) or []
        runner.message_hub.update_info(_COMMANDS, [*dict.fromkeys([*earlier, self.command])])

    @master_only
    def after_val_iter(
        self, runner: Any, batch_idx: int, data_batch: Any = None, outputs: Sequence[Any] = ()
    ) -> None:
        with _sparing_the_run(runner):
            loader = runner.val_dataloader
            stride = -(-len(loader.sampler) // _SAMPLES)
            for index in range(-self._seen % stride, len(outputs), stride):
                classes = class_names(loader.dataset)
                self._drawn.append(draw_prediction(data_batch, index, outputs[index], classes))
            self._seen += len(outputs)

    def after_val_epoch(self, runner: Any, metrics: Any = None) -> None:
        drawn, self._drawn, self._seen = [*filter(None, self._drawn)], [], 0
        with _sparing_the_run(runner):
            if drawn and runner.iter:
                title = f"Predictions after {position(runner, runner.iter)}"
                self._latest = {title: draw_sheet(drawn)}
            elif drawn:
                self._before = {"Predictions before training": draw_sheet(drawn)}
        self._draft(runner)

    def after_train_epoch(self, runner: Any) -> None:
        self._draft(runner)

    def after_train(self, runner: Any) -> None:
        # Resuming a finished run validates nothing, so the report that it has is the better one.
        if runner.iter > self._first_step or not Path(runner.work_dir, REPORT).exists():
            self._write(runner, "Finished")

    def _draft(self, runner: Any) -> None:
        if runner.iter and time.monotonic() - self._written > _SECONDS_BETWEEN_DRAFTS:
            self._write(runner, f"Not finished. This is the run at {position(runner, runner.iter)}")

    @master_only
    def _write(self, runner: Any, status: str) -> None:
        with _sparing_the_run(runner):
            unit = "epoch" if counts_epochs(runner) else "step"
            images = {"Curves": draw_curves(_curves(runner), unit), **self._latest, **self._before}
            for hook in (hook for hook in runner.hooks if hasattr(hook, "report_images")):
                images |= hook.report_images(runner)
            config = Path(runner.cfg.filename or "").name
            page = report_page(
                title=Path(runner.work_dir).absolute().name,
                facts={"Status": status, "Config": config, **training_facts(runner)},
                outcomes=outcomes(runner),
                images=images,
                commands=runner.message_hub.get_info(_COMMANDS),
                config=runner.cfg.pretty_text,
            )
            with written_whole(Path(runner.work_dir, REPORT)) as partial:
                partial.write_text(page, "utf-8", "replace")
        self._written = time.monotonic()


@contextmanager
def _sparing_the_run(runner: Any) -> Iterator[None]:
    """A user's own model or data may not suit the drawing code. That must not end days of work."""
    try:
        yield
    except Exception as error:
        runner.logger.warning(f"{REPORT} is incomplete: {first_line(error)}")


def _curves(runner: Any) -> dict[str, Curves]:
    """Return the losses for one plot, and the main scores for another."""
    per_unit = len(runner.train_dataloader) if counts_epochs(runner) else 1
    losses: Curves = {}
    for key, buffer in runner.message_hub.log_scalars.items():
        if key.startswith("train/") and "loss" in key:
            values = buffer.data[0]
            steps = runner.iter + np.arange(1 - len(values), 1)
            losses[key.removeprefix("train/")] = steps / per_unit, values
    points: dict[str, list[tuple[float, float]]] = {}
    for step, found in score_history(runner).items():
        for name, score in main_scores(found).items():
            points.setdefault(name, []).append((step / per_unit, score))
    scores: Curves = {name: tuple(np.array(pairs).T) for name, pairs in points.items()}
    return {"Training loss": losses} | ({"Validation": scores} if scores else {})
