"""mmengine's Runner, with the config settled first and checkpoints loaded strictly."""

import copy
from typing import Any

from mmengine import Config
from mmengine.optim import OptimWrapper
from mmengine.registry import RUNNERS
from mmengine.runner import Runner, find_latest_checkpoint
from torch import nn

from mmext.engine.amp import fit_amp_to_device
from mmext.engine.loading import bare_model, load_strictly
from mmext.engine.settings import resolve


@RUNNERS.register_module()
class MMExtRunner(Runner):
    """Chosen by ``runner_type``, which the toolboxes' scripts honour. The loops are mmengine's."""

    _starts_from_other_task = False

    @classmethod
    def from_cfg(cls, cfg: Config | dict[str, Any]) -> "MMExtRunner":
        cfg = copy.deepcopy(cfg if isinstance(cfg, Config) else Config(cfg))
        resolve(cfg)
        return super().from_cfg(cfg)

    def build_optim_wrapper(self, optim_wrapper: Any) -> OptimWrapper:
        if isinstance(optim_wrapper, dict):
            optim_wrapper = copy.deepcopy(optim_wrapper)
            fit_amp_to_device(optim_wrapper)
        return super().build_optim_wrapper(optim_wrapper)

    def scale_lr(self, optim_wrapper: OptimWrapper, auto_scale_lr: dict | None = None) -> None:
        """Count accumulated batches into the batch size, which mmengine does not."""
        steps = self.cfg.get("optim_wrapper", {}).get("accumulative_counts", 1)
        if auto_scale_lr and "base_batch_size" in auto_scale_lr and steps > 1:
            per_step = auto_scale_lr["base_batch_size"] / steps
            auto_scale_lr = {**auto_scale_lr, "base_batch_size": per_step}
        super().scale_lr(optim_wrapper, auto_scale_lr)

    def train(self) -> nn.Module:
        self._starts_from_other_task = not self.cfg.get("resume")
        try:
            return super().train()
        finally:
            self._starts_from_other_task = False

    def resume(self, filename: str, *args: Any, **kwargs: Any) -> None:
        """Refuse a changed schedule, which mmengine would silently replace with the saved one."""
        schedulers = self.param_schedulers if isinstance(self.param_schedulers, list) else []
        wanted = [(scheduler.begin, scheduler.end) for scheduler in schedulers]
        super().resume(filename, *args, **kwargs)
        saved = [(scheduler.begin, scheduler.end) for scheduler in schedulers]
        if saved != wanted:
            raise ValueError(
                f"Cannot resume: the learning-rate schedule of {filename} spans the steps {saved}, "
                f"but this run's spans {wanted}. Keep max_epochs, the total batch size and the "
                "data as they were, or start a new run from these weights with load_from."
            )

    def load_checkpoint(self, filename: str, map_location: Any = "cpu") -> dict[str, Any]:
        """With ``load_from`` in training, only the backbone must match: the heads may be new."""
        return load_strictly(self, filename, new_heads=self._starts_from_other_task)

    def _init_model_weights(self) -> None:
        """Skip what a checkpoint is about to replace: the files that it came from may be gone."""
        if self.cfg.get("resume") and find_latest_checkpoint(self.work_dir):
            return
        backbone = getattr(bare_model(self), "backbone", None)
        if backbone is not None and self.cfg.get("load_from"):
            backbone.is_init = True
        super()._init_model_weights()
