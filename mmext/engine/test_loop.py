"""``MMExtRunner``'s safeguards for mmseg's test script, which ignores ``runner_type``."""

from typing import Any

from mmengine.registry import LOOPS
from mmengine.runner import Runner, TestLoop

from mmext.data.rendering import RunRendering
from mmext.engine.loaders import build_loader
from mmext.engine.loading import load_strictly
from mmext.engine.patches import take_over_loading
from mmext.engine.ranks import collect_in_memory
from mmext.engine.runner import MMExtRunner
from mmext.engine.settings import resolve
from mmext.engine.start import Start, carry_over, find_start


@LOOPS.register_module()
class StrictTestLoop(TestLoop):
    """Under a plain Runner, applies overrides such as ``fold`` and loads weights strictly."""

    def __init__(self, runner: Runner, dataloader: Any, evaluator: Any, **kwargs: Any) -> None:
        self._start = Start()
        if not isinstance(runner, MMExtRunner):
            if take_over_loading(runner):
                self._start = find_start(runner.cfg, trains=False)
            resolve(runner.cfg, self._start.config())
            carry_over(runner.cfg, self._start, trains=False)
            rendering = RunRendering.continuing(runner.cfg, self._start.checkpoint)
            dataloader = build_loader(
                rendering.share(runner.cfg.get("test_dataloader", dataloader)), runner.seed
            )
        super().__init__(runner, dataloader, evaluator, **kwargs)
        collect_in_memory(self.evaluator)

    def run(self) -> dict[str, Any]:
        if self._start.source:
            load_strictly(self.runner, self._start.checkpoint, self._start.source)
            self._start = Start()
        return super().run()
