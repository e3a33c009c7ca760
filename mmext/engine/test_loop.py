"""``MMExtRunner``'s safeguards for mmseg's test script, which ignores ``runner_type``."""

from typing import Any

from mmengine.registry import LOOPS
from mmengine.runner import Runner, TestLoop

from mmext.engine.loading import load_strictly
from mmext.engine.runner import MMExtRunner
from mmext.engine.settings import resolve


@LOOPS.register_module()
class StrictTestLoop(TestLoop):
    """Under a plain Runner, applies overrides such as ``fold`` and loads weights strictly."""

    def __init__(self, runner: Runner, dataloader: Any, evaluator: Any, **kwargs: Any) -> None:
        self._checkpoint = None
        if not isinstance(runner, MMExtRunner):
            resolve(runner.cfg)
            dataloader = MMExtRunner.build_dataloader(
                runner.cfg.get("test_dataloader", dataloader), runner.seed
            )
            if not runner._has_loaded:
                self._checkpoint, runner._has_loaded = runner.cfg.get("load_from"), True
        super().__init__(runner, dataloader, evaluator, **kwargs)

    def run(self) -> dict[str, Any]:
        if self._checkpoint:
            load_strictly(self.runner, self._checkpoint)
            self._checkpoint = None
        return super().run()
