"""Keeping classes that weights were trained on out of the novel classes."""

from typing import Any

from mmengine.hooks import Hook
from mmengine.runner import Runner
from mmseg.registry import HOOKS

from mmext.engine.wrapping import bare_model
from mmext.io.checkpoints import dataset_meta_of
from mmext.messages import name_some


@HOOKS.register_module()
class ClassSplitGuard(Hook):
    """Refuses weights of another fold, and tells the metric how they were trained.

    The authors' files record no classes, so they cannot be checked.

    Args:
        allow_seen: Accept that novel classes were trained on, as when crossing data sets.
    """

    priority = "HIGH"
    only_watches = True

    def __init__(self, allow_seen: bool = False) -> None:
        self.allow_seen = allow_seen
        self._trained: dict[str, Any] = {}

    def after_load_checkpoint(self, runner: Runner, checkpoint: dict[str, Any]) -> None:
        self._trained = dataset_meta_of(checkpoint)

    def before_train(self, runner: Runner) -> None:
        own = runner.train_dataloader.dataset.metainfo
        model = bare_model(runner)
        base = getattr(model, "base_meta", {})
        self._check_unseen(self._trained, own, "The checkpoint")
        self._check_unseen(base, own, "base_checkpoint")
        if base.get("novel_images") == "background" and own["novel_images"] == "drop":
            raise ValueError(
                "base_checkpoint was trained with novel_images='background', but this run has "
                "'drop'. Use the same in both stages."
            )
        learner = getattr(model, "base_learner", None)
        if learner is not None and (
            learner.num_classes != len(own["classes"])
            or base.get("classes", own["classes"]) != own["classes"]
        ):
            raise ValueError(
                "The base learner was trained on other classes than this run's base classes, "
                f"{name_some(own['base_classes'])}."
            )
        self._trained = own

    def before_val(self, runner: Runner) -> None:
        self._before_scoring(runner.val_evaluator)

    def before_test(self, runner: Runner) -> None:
        self._before_scoring(runner.test_evaluator)

    def _before_scoring(self, evaluator: Any) -> None:
        meta = evaluator.dataset_meta
        self._check_unseen(self._trained, meta, "The checkpoint")
        evaluator.dataset_meta = {**meta, "novel_images": self._trained.get("novel_images")}

    def _check_unseen(self, trained: dict[str, Any], own: dict[str, Any], source: str) -> None:
        seen = [name for name in own["novel_classes"] if name in trained.get("base_classes", ())]
        if seen and not self.allow_seen:
            raise ValueError(
                f"{source} was trained on {name_some(seen)}, which are novel classes here. Set "
                "fold as in its training, or default_hooks.class_split.allow_seen=True."
            )
