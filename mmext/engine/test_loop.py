"""``MMExtRunner``'s safeguards for mmseg's test script, which ignores ``runner_type``."""

from typing import Any

from mmengine.registry import LOOPS
from mmengine.runner import Runner, TestLoop

from mmext.engine.loading import load_strictly, read_for_all_ranks
from mmext.engine.ranks import collect_in_memory
from mmext.engine.record import read_data_as_before
from mmext.engine.runner import MMExtRunner
from mmext.engine.settings import resolve
from mmext.io.checkpoints import stored_config


@LOOPS.register_module()
class StrictTestLoop(TestLoop):
    """Under a plain Runner, applies overrides such as ``fold`` and loads weights strictly."""

    def __init__(self, runner: Runner, dataloader: Any, evaluator: Any, **kwargs: Any) -> None:
        self._source = self._checkpoint = None
        if not isinstance(runner, MMExtRunner):
            if not runner._has_loaded and (source := runner.cfg.get("load_from")):
                self._source, self._checkpoint = source, read_for_all_ranks(source, runner.cfg)
            runner._has_loaded = True
            resolve(runner.cfg, stored_config(self._checkpoint))
            read_data_as_before(runner.cfg, self._checkpoint)
            dataloader = MMExtRunner.build_dataloader(
                runner.cfg.get("test_dataloader", dataloader), runner.seed
            )
        super().__init__(runner, dataloader, evaluator, **kwargs)
        collect_in_memory(self.evaluator)

    def run(self) -> dict[str, Any]:
        if self._source:
            load_strictly(self.runner, self._checkpoint, self._source)
            self._source = self._checkpoint = None
        return super().run()
