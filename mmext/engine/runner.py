"""mmengine's Runner, with a settled config, strict loading, whole saves and CPU processes."""

import copy
from contextlib import AbstractContextManager
from datetime import timedelta
from pathlib import Path
from typing import Any

from mmengine import Config
from mmengine.device import get_device
from mmengine.dist import is_distributed, master_only
from mmengine.model import MMDistributedDataParallel, revert_sync_batchnorm
from mmengine.optim import OptimWrapper
from mmengine.registry import RUNNERS, DefaultScope
from mmengine.runner import EpochBasedTrainLoop, Runner
from torch import distributed, nn
from torch.utils.data import DataLoader

from mmext.compat import HAS_FUSED_CPU_OPTIMIZERS
from mmext.engine.amp import fit_amp_to_device
from mmext.engine.data import build_dataset
from mmext.engine.loading import bare_model, load_strictly
from mmext.engine.settings import resolve
from mmext.io.checkpoints import latest_checkpoint
from mmext.io.weights import init_training_free, weights_of
from mmext.io.writing import written_whole
from mmext.messages import name_some

_START_ANEW = "load_from starts a new run from its weights."


@RUNNERS.register_module()
class MMExtRunner(Runner):
    """Chosen by ``runner_type``, which the toolboxes' scripts honour. The loops are mmengine's."""

    _training = False
    resumed_from: str | None = None

    @classmethod
    def from_cfg(cls, cfg: Config | dict[str, Any]) -> "MMExtRunner":
        cfg = copy.deepcopy(cfg if isinstance(cfg, Config) else Config(cfg))
        resolve(cfg)
        resume_from = _take_resume_file(cfg)
        runner = super().from_cfg(cfg)
        runner.resumed_from = resume_from
        return runner

    def setup_env(self, env_cfg: dict[str, Any]) -> None:
        """Join CPU processes by gloo: mmengine's launchers assume an accelerator."""
        if self.launcher == "pytorch" and get_device() == "cpu" and not is_distributed():
            seconds = env_cfg.get("dist_cfg", {}).get("timeout", 1800)
            distributed.init_process_group("gloo", timeout=timedelta(seconds=seconds))
        super().setup_env(env_cfg)

    def wrap_model(self, model_wrapper_cfg: dict[str, Any] | None, model: nn.Module) -> nn.Module:
        if self.distributed and get_device() == "cpu":  # where SyncBN does not exist
            return MMDistributedDataParallel(revert_sync_batchnorm(model), broadcast_buffers=False)
        return super().wrap_model(model_wrapper_cfg, model)

    @staticmethod
    def build_dataloader(dataloader: Any, *args: Any, **kwargs: Any) -> DataLoader:
        if isinstance(dataloader, dict) and isinstance(dataloader["dataset"], dict):
            dataloader = {**dataloader, "dataset": _Uncopied(build_dataset(dataloader))}
        return Runner.build_dataloader(dataloader, *args, **kwargs)

    def build_optim_wrapper(self, optim_wrapper: Any) -> OptimWrapper:
        if isinstance(optim_wrapper, dict):
            optim_wrapper = copy.deepcopy(optim_wrapper)
            fit_amp_to_device(optim_wrapper)
            if get_device() == "cpu" and not HAS_FUSED_CPU_OPTIMIZERS:
                optim_wrapper.get("optimizer", {}).pop("fused", None)
        return super().build_optim_wrapper(optim_wrapper)

    def scale_lr(self, optim_wrapper: OptimWrapper, auto_scale_lr: dict | None = None) -> None:
        """Count accumulated batches into the batch size, which mmengine does not."""
        steps = self.cfg.get("optim_wrapper", {}).get("accumulative_counts", 1)
        if auto_scale_lr and "base_batch_size" in auto_scale_lr and steps > 1:
            per_step = auto_scale_lr["base_batch_size"] / steps
            auto_scale_lr = {**auto_scale_lr, "base_batch_size": per_step}
        super().scale_lr(optim_wrapper, auto_scale_lr)

    def train(self) -> nn.Module:
        self._training = True
        try:
            self.dump_config()
            with self._own_scope():
                return super().train()
        finally:
            self._training = False

    def test(self) -> dict[str, Any]:
        with self._own_scope():
            return super().test()

    def _own_scope(self) -> AbstractContextManager[None]:
        """Loaders and metrics are built late, when another toolbox's scope may be the default."""
        return DefaultScope.overwrite_default_scope(self.cfg.get("default_scope"))

    def _init_model_weights(self) -> None:
        """Skip what a checkpoint is about to replace: the files that it came from may be gone."""
        if self.resumed_from:
            return
        backbone = getattr(bare_model(self), "backbone", None)
        if backbone is not None and self.cfg.get("load_from"):
            backbone.is_init = True
        elif getattr(backbone, "init_cfg", None):
            parts = bare_model(self).named_children()
            new = [name for name, part in parts if part is not backbone and [*part.parameters()]]
            self.logger.info(f"New outside the backbone: {', '.join(new)}")
        super()._init_model_weights()

    def load_or_resume(self) -> None:
        if self._has_loaded:
            return
        if self.resumed_from and self._training:
            self.resume(self.resumed_from)
        elif source := self.cfg.get("load_from") or self.resumed_from:
            load_strictly(self, source, new_heads=self._training)
        elif not self.cfg.get("train_cfg"):
            init_training_free(bare_model(self))

    def load_checkpoint(self, filename: str, map_location: Any = "cpu") -> dict[str, Any]:
        checkpoint = load_strictly(self, filename)
        if self._training and not {"optimizer", "message_hub"} <= checkpoint.keys():
            raise ValueError(f"Cannot resume: {filename} holds no training state. {_START_ANEW}")
        stored = weights_of(checkpoint, filename)
        if self._training and (new := bare_model(self).state_dict().keys() - stored.keys()):
            raise ValueError(
                f"Cannot resume: the model of {filename} had no {name_some(sorted(new))}. Resume "
                f"with the config that the run saved beside it. {_START_ANEW}"
            )
        return checkpoint

    def resume(self, filename: str, *args: Any, **kwargs: Any) -> None:
        """Refuse changed settings, which mmengine would silently replace with the saved ones."""
        wanted = self._schedule()
        super().resume(filename, *args, **kwargs)
        for what, saved in self._schedule().items():
            if saved != wanted[what]:
                raise ValueError(
                    f"Cannot resume: the {what} of {filename} is {saved}, but this run's is "
                    f"{wanted[what]}. Keep max_epochs, the rate, the total batch size and the "
                    f"data as they were. {_START_ANEW}"
                )
        # At the end of an epoch the checkpoint counts it as done, while the log is still in it.
        in_epochs = isinstance(self.train_loop, EpochBasedTrainLoop)
        if in_epochs and self.message_hub.get_info("epoch") == self.epoch:
            raise ValueError(f"Cannot resume: {filename} is from within an epoch. {_START_ANEW}")

    def _schedule(self) -> dict[str, Any]:
        schedulers = self.param_schedulers if isinstance(self.param_schedulers, list) else []
        groups = getattr(self.optim_wrapper, "param_groups", ()) if self._training else ()
        return {
            "learning-rate schedule": [(s.begin, s.end) for s in schedulers if self._training],
            "learning rate": sorted({f"{g.get('initial_lr', g['lr']):.6g}" for g in groups}),
        }

    @master_only
    def save_checkpoint(self, out_dir: str, filename: str, *args: Any, **kwargs: Any) -> None:
        if "://" in str(out_dir):
            return super().save_checkpoint(out_dir, filename, *args, **kwargs)
        with written_whole(Path(out_dir, filename)) as partial:
            super().save_checkpoint(out_dir, partial.name, *args, **kwargs)

    @master_only
    def dump_config(self) -> None:
        """Users resume from this copy, so only training replaces it, and never halfway."""
        name = Path(self.cfg.filename or f"{self.timestamp}.py").with_suffix(".py").name
        path = Path(self.work_dir, name)
        is_source = self.cfg.filename and path.resolve() == Path(self.cfg.filename).resolve()
        if not path.exists() or (self._training and not is_source):
            with written_whole(path) as partial:
                partial.write_text(self.cfg.pretty_text, "utf-8")


class _Uncopied:
    """Passes through mmengine's deep copy of a dataloader config as the data set itself."""

    def __init__(self, dataset: Any) -> None:
        self.dataset = dataset

    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        return self.dataset


def _take_resume_file(cfg: Config) -> str | None:
    """Return the checkpoint to resume from. Without one, ``load_from`` still starts the run.

    ``resume_from`` is how our scripts pass ``--resume``. The toolboxes' own set ``resume``, and
    then ``load_from`` is either the file to resume, or cleared, or left as the config file has it.
    """
    wanted = cfg.pop("resume_from", None)
    if wanted is None and cfg.get("resume"):
        file = Config.fromfile(cfg.filename, import_custom_modules=False) if cfg.filename else {}
        start = None if file.get("resume") else file.get("load_from")
        wanted = cfg.get("load_from") if cfg.get("load_from") not in (None, start) else "auto"
        cfg.load_from = start
    cfg.resume = False
    out_dir = (cfg.get("default_hooks", {}).get("checkpoint") or {}).get("out_dir")
    folder = Path(out_dir, Path(cfg.work_dir).absolute().name) if out_dir else cfg.work_dir
    found = latest_checkpoint(folder) if wanted == "auto" else wanted
    return str(found) if found else None
