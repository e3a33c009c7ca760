"""Hooks that save figures."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from mmengine.dist import master_only
from mmengine.hooks import Hook
from mmengine.runner import Runner
from mmseg.registry import HOOKS
from mmseg.structures import SegDataSample

from mmext.data.images import Rendering, read_image
from mmext.data.masks import IGNORE
from mmext.engine.wrapping import bare_model
from mmext_svf.core.figures import draw_episode, plot_singular_values
from mmext_svf.core.tuning import singular_values


@HOOKS.register_module()
class EpisodeVisualizationHook(Hook):
    """Draws supports, query, prior and prediction for ``--show-dir`` and ``--show``.

    Args:
        interval: Draw every so many test episodes of the first process.
    """

    def __init__(
        self, draw: bool = False, interval: int = 1, show: bool = False, wait_time: float = 0
    ) -> None:
        self.draw = draw
        self.interval = interval
        self.show = show
        self.wait_time = wait_time

    def after_test_iter(
        self, runner: Runner, batch_idx: int, data_batch: Any, outputs: Sequence[SegDataSample]
    ) -> None:
        for i, sample in enumerate(outputs):
            if not self.draw or sample.episode % self.interval:
                continue
            with getattr(runner.test_dataloader.dataset, "rendering", Rendering()).applied():
                image = draw_sample(
                    sample, *(data_batch["inputs"][k][i] for k in ("supports", "support_masks"))
                )
            name = Path(sample.img_path).stem
            if self.show:
                runner.visualizer.show(image, name, self.wait_time)
            else:
                runner.visualizer.add_image(name, image, sample.episode)


def draw_sample(sample: SegDataSample, supports: Any, masks: Any) -> np.ndarray:
    """Draw a predicted sample beside its (K, 3, H, W) BGR supports and their masks."""
    unpadded = []
    for image, mask in zip(supports.permute(0, 2, 3, 1).numpy(), masks.numpy(), strict=True):
        rows, columns = np.argwhere(mask != IGNORE).max(0) + 1
        unpadded.append((image[:rows, :columns, ::-1], mask[:rows, :columns]))
    maps = (
        part.data[0].cpu().numpy()
        for part in (sample.gt_sem_seg, sample.prior, sample.pred_sem_seg)
    )
    return draw_episode(unpadded, read_image(sample.img_path)[..., ::-1], *maps)


@HOOKS.register_module()
class SingularValueHook(Hook):
    """Saves ``singular_values.png`` in the work directory when training ends."""

    only_watches = True

    @master_only
    def after_train(self, runner: Runner) -> None:
        if values := singular_values(bare_model(runner).backbone):
            plot_singular_values(values).savefig(Path(runner.work_dir, "singular_values.png"))
