"""Keeping a run's best model, which may be the one that it started from."""

from pathlib import Path
from typing import Any

from mmengine.hooks import CheckpointHook, Hook
from mmengine.registry import HOOKS
from mmengine.runner import Runner

from mmext.engine.history import Outcome, counts_epochs, record_outcome
from mmext.engine.ranks import from_first_rank
from mmext.io.checkpoints import BEST, best_checkpoints, meta_of, position_of, read_checkpoint

FORMAT_VERSION = 1
_KEY = "mmext_score"


def report_scores(
    runner: Runner, metric: str, before: float | None, after: float | None, note: str
) -> None:
    """Log both scores on one line, as a warning if the second is lower, and keep both."""
    known = {k: score for k, score in dict(before=before, after=after).items() if score is not None}
    for name, score in known.items():
        runner.message_hub.update_scalar(f"val/{name}", score)
    if after is not None:
        record_outcome(runner, Outcome(metric, before, after, note))
    shown = ", ".join(f"{name} {score:.1f}" for name, score in known.items())
    is_worse = before is not None and after is not None and after < before
    log = runner.logger.warning if is_worse else runner.logger.info
    log(f"{metric}: {shown}. {note}".strip())


class BestKeeper:
    """Saves the start, and the best model since, as ``best_model_epoch_N.pth``.

    The work directory then stands for the later of those files. Each holds its own score, so a
    resumed run needs no other state. Make it once the checkpoint hook has started.

    Args:
        metric: The score's name. Higher is better.
        data: What is scored. Files whose score is of something else are set aside.
    """

    def __init__(self, runner: Runner, metric: str, data: str = "") -> None:
        self.runner, self.metric, self.data = runner, metric, data
        self._unit = "epoch" if counts_epochs(runner) else "iter"
        saver = next((hook for hook in runner.hooks if isinstance(hook, CheckpointHook)), None)
        self._folder = saver and str(saver.out_dir)
        self.scores: dict[int, float] = from_first_rank(self._saved_scores)

    def is_best(self, score: float) -> bool:
        """A tie goes to the later model: a few labelled images often cannot tell two apart."""
        return score >= max(self.scores.values(), default=score)

    def offer(self, position: int, score: float) -> None:
        """Save the model as it is now, after ``position`` epochs or iterations, if it is best."""
        if not self.is_best(score):
            return
        self.scores = {at: value for at, value in self.scores.items() if not at} | {position: score}
        if self._folder:
            scored = dict(version=FORMAT_VERSION, metric=self.metric, data=self.data, score=score)
            meta = {_KEY: scored, "epoch": self.runner.epoch, "iter": self.runner.iter}
            self.runner.save_checkpoint(
                self._folder,
                f"{BEST}_{self._unit}_{position}.pth",
                save_optimizer=False,
                save_param_scheduler=False,
                meta=meta | {self._unit: position},
            )
            from_first_rank(self._prune)

    def report(self, note: str = "") -> None:
        """Log the start's score and the kept model's."""
        if not self.scores:
            return
        best = max(self.scores)
        kept = f"{self._unit} {best}" if best else "the start, since training did not improve on it"
        before, after = self.scores.get(0), self.scores[best]
        report_scores(self.runner, self.metric, before, after, f"Kept {kept}. {note}")

    def _files(self) -> list[Path]:
        return best_checkpoints(self._folder) if self._folder else []

    def _saved_scores(self) -> dict[int, float]:
        scores = {}
        for path in self._files():
            scored = meta_of(read_checkpoint(path)).get(_KEY, {})
            if (scored.get("metric"), scored.get("data")) == (self.metric, self.data):
                scores[position_of(path)[0]] = scored["score"]
            else:
                aside = path.replace(path.with_name(f"earlier_{self.runner.timestamp}_{path.name}"))
                self.runner.logger.warning(f"{path.name} was scored otherwise; it is now {aside}")
        return scores

    def _prune(self) -> None:
        for path in self._files():
            if position_of(path)[0] not in self.scores:
                path.unlink()


@HOOKS.register_module()
class KeepBestHook(Hook):
    """Validates before the first step too, and has a ``BestKeeper`` follow ``metric``.

    Without a validation loop it does nothing.
    """

    only_watches = True

    def __init__(self, metric: str) -> None:
        self.metric = metric
        self._keeper: BestKeeper | None = None

    def before_train_epoch(self, runner: Runner) -> None:
        if self._keeper is None:
            self._keeper = BestKeeper(runner, self.metric if runner.val_loop else "")
            if runner.val_loop and not runner.iter:
                runner.val_loop.run()

    def after_val_epoch(self, runner: Runner, metrics: dict[str, Any] | None = None) -> None:
        if self._keeper is None or metrics is None:
            return
        if self.metric not in metrics:
            raise ValueError(f"KeepBestHook's metric {self.metric} is none of {[*metrics]}.")
        position = runner.epoch if counts_epochs(runner) else runner.iter
        self._keeper.offer(position, float(metrics[self.metric]))

    def after_train(self, runner: Runner) -> None:
        if self._keeper:
            self._keeper.report()
        self._keeper = None
