"""Figures of pre-training, through mmengine's visualiser."""

from typing import Any

import torch
from mmengine.dist import master_only
from mmengine.hooks import Hook
from mmengine.runner import Runner
from mmpretrain.registry import HOOKS
from PIL import Image

from mmext.engine.wrapping import bare_model
from mmext_mrmae.core.drawing import draw_pretext


@HOOKS.register_module()
class ReconstructionHook(Hook):
    """Draws input, mask, teacher attention and reconstruction for an epoch's last batch.

    Args:
        interval: Epochs between figures. The last epoch always has one.
        count: Images in a figure.
    """

    only_watches = True

    def __init__(self, interval: int = 10, count: int = 6) -> None:
        self.interval = interval
        self.count = count
        self._latest: dict[str, Image.Image] = {}

    @master_only
    def after_train_iter(
        self, runner: Runner, batch_idx: int, data_batch: dict[str, Any], outputs: Any
    ) -> None:
        ends_epoch = self.end_of_epoch(runner.train_dataloader, batch_idx)
        due = ends_epoch and self.every_n_epochs(runner, self.interval)
        if not (due or self.is_last_train_iter(runner)):
            return
        model = bare_model(runner)
        images = model.data_preprocessor(dict(inputs=data_batch["inputs"][: self.count]))["inputs"]
        # Drawing a mask must not change the masks that training draws next.
        with torch.random.fork_rng(devices=[images.device] if images.is_cuda else []):
            figure = draw_pretext(model.task, model.backbone, images)
        runner.visualizer.add_image("reconstruction", figure, step=runner.epoch + 1)
        self._latest = {f"Reconstructions in epoch {runner.epoch + 1}": Image.fromarray(figure)}

    def report_images(self, runner: Runner) -> dict[str, Image.Image]:
        return self._latest
