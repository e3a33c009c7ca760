"""The hook that draws rankings, for ``tools/test.py --show-dir`` and for a run's report."""

from pathlib import Path

from mmdet.registry import HOOKS
from mmengine.hooks import Hook
from mmengine.runner import Runner
from PIL import Image

from mmext.engine.wrapping import bare_model
from mmext_spcl.engine.neighbours import draw_neighbours
from mmext_spcl.evaluation import RetrievalMetric


@HOOKS.register_module()
class RankingHook(Hook):
    """Has ``RetrievalMetric``, which sees all ranks' features, save an image of ranked results.

    The arguments are those that mmdet's script sets. As in mmdet, a relative ``test_out_dir``
    lies in the run's log folder.
    """

    def __init__(
        self, draw: bool = False, test_out_dir: str = "", show: bool = False, wait_time: float = 0
    ) -> None:
        if show:
            raise ValueError("Ranked results are saved, not shown: use --show-dir.")
        self.draw = draw
        self.test_out_dir = test_out_dir

    def before_test(self, runner: Runner) -> None:
        for metric in runner.test_evaluator.metrics:
            if self.draw and isinstance(metric, RetrievalMetric):
                metric.picture = str(Path(runner.log_dir, self.test_out_dir, "ranked.png"))
                runner.logger.info(f"Ranked results go to {metric.picture}")

    def report_images(self, runner: Runner) -> dict[str, Image.Image]:
        dataset = runner.train_dataloader.dataset
        features = bare_model(runner).memory.features[dataset.source_classes :]
        title = "Nearest training crops, by the features in the run's memory"
        return {title: draw_neighbours(dataset, features)} if len(features) else {}
