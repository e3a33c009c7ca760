"""mmengine's Runner, with the config settled first and checkpoints loaded strictly."""

import copy
from typing import Any

from mmengine import Config
from mmengine.model import BaseTTAModel, is_model_wrapper
from mmengine.optim import OptimWrapper
from mmengine.registry import RUNNERS
from mmengine.runner import CheckpointLoader, Runner, find_latest_checkpoint
from torch import Tensor, nn

from mmext.engine.amp import fit_amp_to_device
from mmext.engine.settings import resolve
from mmext.messages import name_some
from mmext.weights import find_checkpoint, load_weights, read_weights, weights_of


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
        backbone = getattr(self._bare_model(), "backbone", None)
        resumes = self.cfg.get("resume") and find_latest_checkpoint(self.work_dir)
        if backbone is not None and (resumes or self.cfg.get("load_from")):
            backbone.is_init = True  # it is about to be replaced, so its own file may be gone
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
        """Load a checkpoint that must match the model, where mmengine would only warn.

        With ``load_from`` in training, only the backbone must match: the heads may be new. A model
        with an ``adapt_checkpoint(state) -> state`` method first translates foreign keys.
        """
        if "://" not in str(filename):
            filename = str(find_checkpoint(filename))
        if filename.endswith(".safetensors"):
            checkpoint = {"state_dict": read_weights(filename)}
        else:
            checkpoint = CheckpointLoader.load_checkpoint(filename, map_location)
        self.call_hook("after_load_checkpoint", checkpoint=checkpoint)
        model = self._bare_model()
        state = weights_of(checkpoint, filename)
        if hasattr(model, "adapt_checkpoint"):
            state = model.adapt_checkpoint(state)
        if self._starts_from_other_task and any(key.startswith("backbone.") for key in state):
            state = self._with_new_heads(model, state)
        load_weights(model, state, filename)
        self._has_loaded = True
        self.logger.info(f"Loaded {len(state)} tensors from {filename}")
        return checkpoint

    def _bare_model(self) -> Any:
        model = self.model
        while is_model_wrapper(model) or isinstance(model, BaseTTAModel):
            model = model.module
        return model

    def _with_new_heads(self, model: nn.Module, state: dict[str, Tensor]) -> dict[str, Tensor]:
        own = model.state_dict()
        usable = {
            key: value
            for key, value in state.items()
            if key.startswith("backbone.") or (key in own and own[key].shape == value.shape)
        }
        new = {k: v for k, v in own.items() if k not in usable and not k.startswith("backbone.")}
        if unused := [key for key in state if key not in usable]:
            self.logger.info(f"Not used from the checkpoint: {name_some(unused)}")
        if new:
            self.logger.info(f"Newly initialised: {name_some(new)}")
        return {**usable, **new}
