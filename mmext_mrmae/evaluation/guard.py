"""Keeping scores on a user's own annotations honest."""

from collections.abc import Sequence
from typing import Any

from mmengine.hooks import Hook
from mmengine.registry import HOOKS
from mmengine.runner import Runner

from mmext.io.checkpoints import dataset_meta_of


@HOOKS.register_module()
class AnnotationGuard(Hook):
    """Refuses data that orders the classes otherwise than training did, or that was trained on.

    Each data set takes its classes and its held-out images from its own files, so two that were
    pointed at different files may disagree.
    """

    only_watches = True

    def __init__(self) -> None:
        self._trained_on: Sequence[str] = ()

    def after_load_checkpoint(self, runner: Runner, checkpoint: dict[str, Any]) -> None:
        self._trained_on = dataset_meta_of(checkpoint).get("classes") or ()

    def before_train(self, runner: Runner) -> None:
        train = runner.train_dataloader.dataset
        if runner.iter > 0:
            self._check_classes(train)
        self._trained_on = train.metainfo["classes"]
        if runner.val_loop is None:
            return
        self._check_classes(val := runner.val_dataloader.dataset)
        if getattr(val, "held_out", False) and _paths(train) & _paths(val):
            raise ValueError(
                "The images held out for validation are trained on too. Set ann_file for both "
                "data sets, or for neither."
            )

    def before_test(self, runner: Runner) -> None:
        self._check_classes(runner.test_dataloader.dataset)

    def _check_classes(self, dataset: Any) -> None:
        trained, found = list(self._trained_on), list(dataset.metainfo["classes"])
        if trained != found[: len(trained)]:
            raise ValueError(
                f"The model's classes are {', '.join(trained)}, but this data's are "
                f"{', '.join(found)}. Set classes to the model's."
            )


def _paths(dataset: Any) -> set[str]:
    return {dataset.get_data_info(index)["img_path"] for index in range(len(dataset))}
