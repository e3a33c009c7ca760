"""A run's scores over time. They are kept in its message hub, so checkpoints carry them."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Any

from mmengine.hooks import Hook
from mmengine.registry import HOOKS
from mmengine.runner import EpochBasedTrainLoop, Runner

Scores = dict[str, float]
REPORT = "report.html"

_SCORES, _OUTCOME = "mmext/scores", "mmext/outcome"
_MAIN = re.compile(r"(top1|mAP|mIoU|R1)$")


@dataclass(frozen=True)
class Outcome:
    """What training did to a score.

    Attributes:
        before: The score before the first step, if it was measured.
        after: That of the model that the run keeps.
        note: Which model that is, and what was scored.
    """

    metric: str
    before: float | None
    after: float
    note: str = ""

    def __str__(self) -> str:
        start = "" if self.before is None else f" ({shown(self.before)} before training)"
        return f"{self.metric} {shown(self.after)}{start}"


def record_scores(runner: Runner, scores: Mapping[str, Any]) -> None:
    """Note the scores of the model as it is now, between two steps."""
    history = score_history(runner)
    now = history.get(runner.iter, {}) | numbers_in(scores)
    runner.message_hub.update_info(_SCORES, history | {runner.iter: now})


def score_history(runner: Runner) -> dict[int, Scores]:
    """Return each validation's scores, by the number of steps before it."""
    return runner.message_hub.get_info(_SCORES) or {}


def record_outcome(runner: Runner, outcome: Outcome) -> None:
    """Say how a run ended, if its last validation does not tell: it may keep another model."""
    runner.message_hub.update_info(_OUTCOME, vars(outcome), resumed=False)


def outcomes(runner: Runner) -> list[Outcome]:
    """Return the run's main scores before and after training. Without labels there are none."""
    if recorded := runner.message_hub.get_info(_OUTCOME):
        return [Outcome(**recorded)]
    history = score_history(runner)
    if not (last := max(history, default=0)):
        return []
    note = "" if last == runner.iter else f"The latest score is from {position(runner, last)}."
    return [
        Outcome(name, history.get(0, {}).get(name), score, note)
        for name, score in main_scores(history[last]).items()
    ]


def numbers_in(metrics: Mapping[str, Any]) -> Scores:
    return {name: float(value) for name, value in metrics.items() if isinstance(value, Real)}


def main_scores(scores: Scores) -> Scores:
    """Return the few scores that a field quotes, or else the first ones."""
    return {k: v for k, v in scores.items() if _MAIN.search(k)} or dict([*scores.items()][:3])


def shown(score: float) -> str:
    """Format a score. Some metrics give percentages, and others fractions."""
    return f"{score:.3f}" if 0 < abs(score) <= 1 else f"{score:.1f}"


def counts_epochs(runner: Runner) -> bool:
    return isinstance(runner.train_loop, EpochBasedTrainLoop)


def position(runner: Runner, steps: int) -> str:
    """Name the point after so many steps, as the run counts: ``epoch 3`` or ``step 600``."""
    epochs, rest = divmod(steps, len(runner.train_dataloader))
    return f"epoch {epochs}" if counts_epochs(runner) and not rest else f"step {steps}"


@HOOKS.register_module()
class StartScoreHook(Hook):
    """Validates before the first step, if the run validates and no other hook has done so."""

    priority = "LOW"
    only_watches = True

    def before_train_epoch(self, runner: Runner) -> None:
        if runner.val_loop and not runner.iter and 0 not in score_history(runner):
            runner.val_loop.run()
