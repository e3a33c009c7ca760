"""The hook behind ``tools/test.py --show-dir``."""

from pathlib import Path

from mmdet.registry import HOOKS
from mmengine.hooks import Hook
from mmengine.runner import Runner

from mmext_spcl.evaluation import RetrievalMetric


@HOOKS.register_module()
class RankingHook(Hook):
    """Has ``RetrievalMetric``, which sees all ranks' features, save a picture of ranked results.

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
