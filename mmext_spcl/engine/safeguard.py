"""Keeping a run from handing back something worse than it started from."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from mmdet.registry import HOOKS
from mmengine.hooks import EMAHook, Hook
from mmengine.runner import Runner
from torch import Tensor

from mmext.engine.best import BestKeeper, report_scores
from mmext.engine.history import record_scores
from mmext.engine.ranks import from_first_rank, on_every_rank
from mmext.engine.wrapping import bare_model
from mmext_spcl.core.embedder import joined
from mmext_spcl.core.share import MOST_SHARE, share_of_start
from mmext_spcl.core.whitening import Whitening
from mmext_spcl.engine.embedding import embed_batches
from mmext_spcl.engine.features import image_batches
from mmext_spcl.engine.memory_hook import HybridMemoryHook
from mmext_spcl.engine.validation import Validation, find_validation

_SHARES = (0.0, 0.15, 0.3, 0.5, 0.7, 0.85, 0.95)
_FEWEST_TO_CHOOSE = 10  # identities, for their score to choose the share
_CLEAR_GAIN = 0.3  # mAP


@dataclass
class _Run:
    """
    Attributes:
        images: The validation's, in batches.
        start_scored: The starting model's features of those.
        start_trained_on: Its features of the target's crops.
        before: Its score, as ``after`` is the latest epoch's.
    """

    keeper: BestKeeper
    validation: Validation | None
    images: list[Tensor]
    start_scored: Any = None
    start_trained_on: Tensor | None = None
    before: float | None = None
    after: float | None = None


@HOOKS.register_module()
class SafeguardHook(Hook):
    """Whitens the features on the training crops, and blends them with the starting model's.

    If any identities are labelled, it also scores the start and each epoch, and keeps the best.

    Args:
        share: The start's weight in the similarity, from 0 to below 1. 0 keeps no copy of it.
            Default: the one that scores best or, with few labels or none, ``share_of_start``.
        validate: Look for labelled identities to score on. A test split only gives the scores
            before and after, unless this is ``test``: it then chooses the model too.
    """

    priority = "ABOVE_NORMAL"  # labels are withheld before the memory's hook uses them
    keeps_blend = True

    def __init__(self, share: float | None = None, validate: bool | Literal["test"] = True) -> None:
        if validate not in (True, False, "test"):
            raise ValueError(f"validate must be True, False or test; got {validate!r}.")
        if share is not None and not 0 <= share < 1:
            raise ValueError(f"share must be in [0, 1); got {share}.")
        self.share, self.validate = share, validate
        self._run: _Run | None = None

    def before_train_epoch(self, runner: Runner) -> None:
        """Start only now, when the checkpoints of an earlier run have been set aside."""
        if self._run:
            return
        model, memory = bare_model(runner), _memory_hook(runner)
        loader, validation = runner.train_dataloader, None
        if self.validate:
            options = (loader.dataset.target, memory.oracle, self.validate == "test")
            validation = on_every_rank(lambda: find_validation(runner, *options))
        chooses = validation and validation.may_choose
        keeper = BestKeeper(runner, "mAP", validation.digest() if validation and chooses else "")
        run = self._run = _Run(keeper, validation, validation.images(loader) if validation else [])
        if not runner.iter:
            if self.share == 0:
                model.expect(())  # not even the start that came with load_from
            model.blend.whitening.fit(_own_rows(runner), _labels(runner, validation))
        start = model.blend.start if runner.iter else model
        if start and validation:
            with _as_scored(runner, start, validation, lambda: _plain_features(runner, start)):
                run.start_scored = embed_batches(model, start.embed, run.images)
        if start and self.share is None and len(loader.dataset.target):
            run.start_trained_on = _target_features(runner, start)
        if validation and start:
            self._score_start(runner, run)
        if not runner.iter and self.share != 0:
            model.keep_start(self.share or MOST_SHARE)

    def _score_start(self, runner: Runner, run: Any) -> None:
        run.before = from_first_rank(lambda: run.validation.score(run.start_scored))
        runner.logger.info(f"Before training, mAP is {run.before:.1f} on {run.validation}.")
        if not runner.iter:
            record_scores(runner, {"mAP": run.before})
        if not run.validation.may_choose or run.keeper.scores:
            return
        if not runner.iter:
            return run.keeper.offer(0, run.before)
        # Resumed in another folder or with other labels: the start is still in the blend.
        blend = bare_model(runner).blend
        share = float(blend.share)
        blend.weigh_start(1.0)
        run.keeper.offer(0, run.before)
        blend.weigh_start(share)

    def after_train_epoch(self, runner: Runner) -> None:
        run: Any = self._run
        model, validation = bare_model(runner), run.validation
        if validation and not validation.may_choose and runner.epoch + 1 < runner.max_epochs:
            validation = None
        with _averaged_weights(runner) as is_averaged:
            rows = _own_rows(runner, anew=is_averaged)
            model.blend.whitening.fit(rows, _labels(runner, run.validation))
            if validation and validation.dataset is None:
                own = rows[validation.rows]
            elif validation:
                own = embed_batches(model, model.plain, run.images)
        share, score = from_first_rank(lambda: self._unscored_share(runner, run)), None
        if validation:
            with _as_scored(runner, model, validation, lambda: rows):
                own = model.blend.whitening(own)
            share, score = from_first_rank(lambda: self._scored_share(run, own, share))
        model.blend.weigh_start(share)
        scored = "" if score is None else f", and mAP is {score:.1f}"
        runner.logger.info(f"After epoch {runner.epoch + 1}, the start's share is {share}{scored}.")
        if score is not None:
            runner.visualizer.add_scalars({"safeguard/mAP": score}, step=runner.epoch + 1)
            record_scores(runner, {"mAP": score})
            run.after = score
            if validation.may_choose:
                run.keeper.offer(runner.epoch + 1, score)

    def after_train(self, runner: Runner) -> None:
        run = self._run
        if run and run.validation and run.validation.may_choose:
            run.keeper.report(
                f"Scored and chosen on {run.validation}, so new data may score a little lower."
            )
        elif run and run.validation:
            report_scores(
                runner,
                "mAP",
                run.before,
                run.after,
                f"Kept the last epoch. Scored on {run.validation}, which chose nothing. To keep "
                "the best epoch, add a val split or set default_hooks.safeguard.validate=test.",
            )
        elif run:
            runner.logger.info(
                "This run has no score. To see before and after and keep the best epoch, label "
                "about 20 identities: see 'Getting a score' in docs/spcl.md."
            )
        self._run = None

    def _unscored_share(self, runner: Runner, run: _Run) -> float:
        if run.start_trained_on is None:  # it is given, or all crops are a labelled source's
            return self.share or 0.0
        dataset = runner.train_dataloader.dataset
        groups = bare_model(runner).memory.groups[dataset.source_classes :].cpu().numpy()
        views = dataset.target.views(np.arange(len(groups)))
        return share_of_start(run.start_trained_on, groups, views)

    def _scored_share(self, run: Any, own: Tensor, unscored: float) -> tuple[float, float]:
        """Leave the ``unscored`` share only for a clear gain, on enough identities."""

        def score(share: float) -> float:
            return run.validation.score(joined(own, run.start_scored, share) if share else own)

        are_enough = len(run.validation.matched()) >= _FEWEST_TO_CHOOSE
        may_choose = self.share is None and run.validation.may_choose and are_enough
        scores = {share: score(share) for share in (unscored, *_SHARES * may_choose)}
        best = max(scores, key=scores.__getitem__)
        best = best if scores[best] - scores[unscored] > _CLEAR_GAIN else unscored
        return best, scores[best]


def _own_rows(runner: Runner, anew: bool = False) -> Tensor:
    """Return the target's memory rows or, without a target, the source's."""
    dataset, rows = runner.train_dataloader.dataset, _memory_hook(runner).embedded(runner, anew)
    return rows[dataset.source_classes :] if len(dataset.target) else rows


def _plain_features(runner: Runner, start: Any) -> Tensor:
    return _embedded_target(runner, start.plain) if runner.iter else _own_rows(runner)


def _target_features(runner: Runner, start: Any) -> Tensor:
    if start.blend.start:
        return _embedded_target(runner, start.embed)
    return start.blend.whitening(_plain_features(runner, start))


def _embedded_target(runner: Runner, embed: Callable[[Tensor], Tensor]) -> Tensor:
    loader = runner.train_dataloader
    rows = range(len(loader.dataset.source), len(loader.dataset))
    return embed_batches(bare_model(runner), embed, image_batches(loader.dataset, rows, loader))


def _memory_hook(runner: Runner) -> HybridMemoryHook:
    for hook in runner.hooks:
        if isinstance(hook, HybridMemoryHook):
            return hook
    raise ValueError("SafeguardHook needs a HybridMemoryHook among the config's hooks.")


def _labels(runner: Runner, validation: Validation | None = None) -> np.ndarray | None:
    """Return the labels to whiten by: those trained on, and those that ``validation`` took."""
    if not _memory_hook(runner).constraints:
        return None
    if validation and validation.all_labels is not None:
        return validation.all_labels
    return runner.train_dataloader.dataset.target.taught


@contextmanager
def _as_scored(
    runner: Runner, model: Any, validation: Validation, rows: Callable[[], Tensor]
) -> Iterator[None]:
    """Meanwhile, whiten ``model`` by its ``rows`` without the validation's labels."""
    saved = model.blend.whitening
    if validation.all_labels is not None:
        model.blend.whitening = Whitening()
        model.blend.whitening.fit(rows(), _labels(runner))
    try:
        yield
    finally:
        model.blend.whitening = saved


@contextmanager
def _averaged_weights(runner: Runner) -> Iterator[bool]:
    """Put in place the weights that checkpoints get, and yield whether those are an average."""
    hooks = [hook for hook in runner.hooks if isinstance(hook, EMAHook)]
    for hook in hooks:
        hook.before_val_epoch(runner)
    try:
        yield bool(hooks)
    finally:
        for hook in hooks:
            hook.after_val_epoch(runner)
