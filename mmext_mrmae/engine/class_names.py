"""Keeping a classifier's outputs tied to the classes that it was trained on."""

from typing import Any

from mmengine.hooks import Hook
from mmengine.runner import Runner
from mmpretrain.registry import HOOKS

from mmext.io.checkpoints import dataset_meta_of


@HOOKS.register_module()
class ClassNamesGuard(Hook):
    """Refuses to validate, test or resume on other classes than those trained on.

    Labels are positions in the sorted folder names, so renaming a folder can reorder them.
    """

    only_watches = True

    def __init__(self) -> None:
        self._trained_on: tuple[str, ...] | None = None

    def after_load_checkpoint(self, runner: Runner, checkpoint: dict[str, Any]) -> None:
        self._trained_on = dataset_meta_of(checkpoint).get("classes")

    def before_train(self, runner: Runner) -> None:
        if runner.iter > 0:
            self._check(runner.train_dataloader.dataset)
        self._trained_on = runner.train_dataloader.dataset.metainfo["classes"]
        if runner.val_loop is not None:
            self._check(runner.val_dataloader.dataset)

    def before_test(self, runner: Runner) -> None:
        self._check(runner.test_dataloader.dataset)

    def _check(self, dataset: Any) -> None:
        pairs = zip(self._trained_on or (), dataset.metainfo["classes"], strict=False)
        for label, (trained, found) in enumerate(pairs):
            if trained != found:
                raise ValueError(
                    f"Label {label} is '{trained}' in training but '{found}' in this data. "
                    "Give the class folders the names that they had in training."
                )
