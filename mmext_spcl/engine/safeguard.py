"""Keeping a run from handing back something worse than it started from."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from mmdet.registry import HOOKS
from mmengine.hooks import EMAHook, Hook
from mmengine.runner import Runner
from torch import Tensor

from mmext.engine.best import BestKeeper
from mmext.engine.ranks import from_first_rank, on_every_rank
from mmext.engine.wrapping import bare_model
from mmext_spcl.core.embedder import joined
from mmext_spcl.engine.embedding import embed_batches
from mmext_spcl.engine.memory_hook import HybridMemoryHook
from mmext_spcl.engine.validation import Validation, find_validation

_SHARES = (0.0, 0.15, 0.3, 0.5, 0.7, 0.85)
_WORTH_A_NETWORK = 0.3  # the mAP for which the start's network is run as well


@HOOKS.register_module()
class SafeguardHook(Hook):
    """Whitens the features on the training crops, and blends them with the starting model's.

    If any identities are labelled, it also scores the start and each epoch. That score chooses the
    start's share, and the model that the work directory stands for.

    Args:
        share: The start's weight in the similarity, from 0 to below 1. 0 keeps no copy of it.
        validate: Look for labelled identities to score on.
    """

    priority = "ABOVE_NORMAL"  # labels are withheld before the memory's hook uses them
    keeps_blend = True

    def __init__(self, share: float | None = None, validate: bool = True) -> None:
        if share is not None and not 0 <= share < 1:
            raise ValueError(f"share must be in [0, 1); got {share}.")
        self.share, self.validate = share, validate
        self._keeper: BestKeeper | None = None
        self._validation: Validation | None = None
        self._start_features: Tensor | None = None
        self._images: list[Tensor] = []

    def before_train_epoch(self, runner: Runner) -> None:
        """Start only now, when the checkpoints of an earlier run have been set aside."""
        if self._keeper:
            return
        model, memory = bare_model(runner), _memory_hook(runner)
        target = runner.train_dataloader.dataset.target
        if self.validate:
            self._validation = on_every_rank(lambda: find_validation(runner, target, memory.oracle))
        validation = self._validation
        self._keeper = BestKeeper(runner, "mAP", validation.digest() if validation else "")
        if validation:
            self._images = validation.images(runner.train_dataloader)
        if not runner.iter:
            if self.share == 0:
                model.expect(())  # not even the start that came with load_from
            _whiten(runner, memory.embedded(runner))
            if validation:
                self._start_features = embed_batches(model, model.embed, self._images)
                score = from_first_rank(partial(validation.score, self._start_features))
                runner.logger.info(f"Before training, mAP is {score:.1f} on {validation}.")
                self._keeper.offer(0, score)
            if self.share != 0:
                model.keep_start(self.share or 0.5)
        elif validation and model.blend.start:
            self._start_features = embed_batches(model, model.blend.start, self._images)

    def after_train_epoch(self, runner: Runner) -> None:
        model, memory = bare_model(runner), _memory_hook(runner)
        with _averaged_weights(runner) as is_averaged:
            rows = memory.embedded(runner, anew=is_averaged)
            _whiten(runner, rows)
            if not (self._keeper and (validation := self._validation)):
                return
            if validation.dataset is None:
                first = runner.train_dataloader.dataset.source_classes
                own = rows[first + validation.rows]
            else:
                own = embed_batches(model, model.plain, self._images)
        own = model.blend.whitening(own)
        share, score = from_first_rank(lambda: self._best_share(validation, own, model))
        runner.logger.info(
            f"After epoch {runner.epoch + 1}, mAP is {score:.1f}, with a share of {share} for the "
            "starting model."
        )
        runner.visualizer.add_scalars({"safeguard/mAP": score}, step=runner.epoch + 1)
        if model.blend.start:
            model.blend.share.fill_(share)
        with _without_idle_start(model):
            self._keeper.offer(runner.epoch + 1, score)

    def after_train(self, runner: Runner) -> None:
        if self._keeper and self._validation:
            self._keeper.report(
                f"Scored and chosen on {self._validation}, so new data may score a little lower."
            )
        elif self._keeper:
            runner.logger.info(
                "This run has no score. To see before and after and keep the best epoch, label "
                "about 20 identities: see 'Getting a score' in docs/spcl.md."
            )
        self._keeper = self._validation = self._start_features = None
        self._images = []

    def _best_share(self, validation: Validation, own: Tensor, model: Any) -> tuple[float, float]:
        start = self._start_features
        if start is None or model.blend.start is None:
            return 0.0, validation.score(own)
        shares = _SHARES if self.share is None else (self.share,)
        scores = {share: validation.score(joined(own, start, share)) for share in shares}
        best = max(scores, key=lambda share: (scores[share], -abs(share - 0.5)))
        if 0 in scores and scores[best] - scores[0] < _WORTH_A_NETWORK and scores[best] < 99:
            best = 0.0
        return best, scores[best]


def _memory_hook(runner: Runner) -> HybridMemoryHook:
    for hook in runner.hooks:
        if isinstance(hook, HybridMemoryHook):
            return hook
    raise ValueError("SafeguardHook needs a HybridMemoryHook among the config's hooks.")


def _whiten(runner: Runner, rows: Tensor) -> None:
    """Fit the whitening to the target's memory rows or, without a target, to the source's."""
    target = rows[runner.train_dataloader.dataset.source_classes :]
    bare_model(runner).blend.whitening.fit(target if len(target) else rows)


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


@contextmanager
def _without_idle_start(model: Any) -> Iterator[None]:
    """A model whose start has no share is saved without it, and so runs one network."""
    blend = model.blend
    start, share = blend.start, blend.share
    if start and not share:
        blend.start = blend.share = None
    try:
        yield
    finally:
        blend.start, blend.share = start, share
