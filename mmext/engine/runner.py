"""mmengine's Runner, with a settled config, locked folders, strict loading and exact resuming."""

import copy
import signal
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from itertools import count
from pathlib import Path
from typing import Any

from mmengine import Config
from mmengine.device import get_device
from mmengine.dist import broadcast, master_only
from mmengine.optim import OptimWrapper
from mmengine.registry import RUNNERS, DefaultScope
from mmengine.runner import EpochBasedTrainLoop, Runner
from torch import nn

from mmext.compat import HAS_FUSED_CPU_OPTIMIZERS
from mmext.config.sections import sections
from mmext.data.rendering import RunRendering
from mmext.engine import record
from mmext.engine.acceleration import Acceleration
from mmext.engine.accelerator import Accelerator
from mmext.engine.amp import fit_amp_to_device
from mmext.engine.averaging import call_other_hooks, start_averages
from mmext.engine.feeding import fed
from mmext.engine.guard import check_weights
from mmext.engine.history import record_scores
from mmext.engine.loaders import build_loader
from mmext.engine.loading import load_strictly, load_to_resume, read_for_all_ranks
from mmext.engine.options import naming_unknown_arguments
from mmext.engine.patches import reading_with_our_loader, skip_batches
from mmext.engine.printable import PrintableConfig
from mmext.engine.ranks import collect_in_memory, from_first_rank, on_every_rank
from mmext.engine.resuming import save_after_step
from mmext.engine.start import Start, checked_start, checkpoint_folder
from mmext.engine.stopping import Termination
from mmext.engine.waiting import clip_without_waiting, log_without_waiting
from mmext.engine.watching import watchers
from mmext.engine.wrapping import bare_model, check_sync_bn, ddp_options, wrap_on_cpu
from mmext.io.checkpoints import latest_checkpoint, meta_of, trusting
from mmext.io.record import KEY as RECORD_KEY
from mmext.io.weights import init_training_free
from mmext.io.writing import locked, written_whole

_BUILT = count()


@RUNNERS.register_module()
class MMExtRunner(Runner):
    """Chosen by ``runner_type``, which the toolboxes' scripts honour. The loops are mmengine's.

    Our scripts say in the option ``job`` whether they will ``train`` or ``test``. A second
    training in one folder then stops before it builds a model, and otherwise in ``train``.

    Attributes:
        epoch_steps: The finished steps of the current epoch, those before a resume included.
        accelerator: What speeds up the steps while it trains, if anything does.
    """

    build_dataloader = staticmethod(build_loader)

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        self.start = Start()
        self.epoch_steps = 0
        self.accelerator: Accelerator | None = None
        self._acceleration = Acceleration.of(kwargs.get("cfg") or {}, get_device())
        self._within_step = ExitStack()
        self._rendering = RunRendering.of({})
        self._training = False
        self._termination = Termination()
        self._loaded = False
        self._job: str | None = None
        self._record: dict[str, Any] = {}
        self._resumed_config: str | None = None
        # mmengine would give runners that start in one second the same logger and message hub.
        if number := next(_BUILT):
            filename = getattr(kwargs.get("cfg"), "filename", None) or "run"
            kwargs["experiment_name"] = (
                f"{kwargs.get('experiment_name') or Path(filename).stem}_{number}"
            )
        super().__init__(*args, **kwargs)
        log_without_waiting(self.message_hub)
        for hook in watchers():
            self.register_hook(hook)

    @classmethod
    def from_cfg(cls, cfg: Config | dict[str, Any]) -> "MMExtRunner":
        cfg = PrintableConfig.copy_of(cfg)
        job = cfg.pop("job", None)
        with _own_options(cfg), ExitStack() as locks:
            start = checked_start(cfg, trains=job != "test")
            if job == "train":
                _lock(locks, cfg.work_dir, checkpoint_folder(cfg))
            runner = super().from_cfg(cfg)
        runner.start, runner._job = start, job
        runner._rendering = RunRendering.continuing(cfg, start.checkpoint)
        for name in ("_train_dataloader", "_val_dataloader", "_test_dataloader"):
            setattr(runner, name, runner._rendering.share(getattr(runner, name)))
        if start.loader is not None:
            runner._train_dataloader = start.loader
        return runner

    def rendered(self, dataloader: Any) -> Any:
        """Return a dataloader's config, set to read images as the rest of the run does."""
        return self._rendering.share(dataloader)

    def wrap_model(self, model_wrapper_cfg: dict[str, Any] | None, model: nn.Module) -> nn.Module:
        if self.cfg.get("sync_bn"):
            check_sync_bn(model, self.distributed)
        if not self.distributed:
            return super().wrap_model(model_wrapper_cfg, model)
        options = ddp_options(model_wrapper_cfg, self.cfg.get("find_unused_parameters", False))
        if get_device() == "cpu":
            return wrap_on_cpu(model, options)
        return super().wrap_model(options, model)

    def _maybe_compile(self, target: str) -> None:
        """The accelerator sees to ``compile``."""

    def build_train_loop(self, loop: Any) -> Any:
        if not self.start.resumes:
            self._rendering.start_anew(self.cfg)
        return super().build_train_loop(loop)

    def build_optim_wrapper(self, optim_wrapper: Any) -> OptimWrapper:
        if isinstance(optim_wrapper, dict):
            optim_wrapper = copy.deepcopy(optim_wrapper)
            fit_amp_to_device(optim_wrapper, self.cfg.get("mixed_precision", False))
            if get_device() == "cpu" and not HAS_FUSED_CPU_OPTIMIZERS:
                optim_wrapper.get("optimizer", {}).pop("fused", None)
        return super().build_optim_wrapper(optim_wrapper)

    def scale_lr(self, optim_wrapper: OptimWrapper, auto_scale_lr: dict | None = None) -> None:
        """Count accumulated batches into the batch size, which mmengine does not."""
        steps = self.cfg.get("optim_wrapper", {}).get("accumulative_counts", 1)
        if auto_scale_lr and "base_batch_size" in auto_scale_lr and steps > 1:
            per_step = auto_scale_lr["base_batch_size"] / steps
            auto_scale_lr = {**auto_scale_lr, "base_batch_size": per_step}
        if not self.start.resumes:  # the optimiser's state brings the scaled learning rate
            super().scale_lr(optim_wrapper, auto_scale_lr)

    def train(self) -> nn.Module:
        with _own_scope(self.cfg), _own_options(self.cfg), ExitStack() as stack:
            _lock(stack, self.work_dir, checkpoint_folder(self.cfg))
            from_first_rank(self._check_latest)
            stack.callback(self._termination.end)
            stack.callback(self._end_acceleration)
            stack.callback(setattr, self, "_training", False)
            self._training = True
            return super().train()

    def test(self) -> dict[str, Any]:
        """Its log has a folder to itself, so a run can be tested while it trains."""
        outputs = sections([self.cfg.get("test_evaluator"), self.cfg.get("visualizer")])
        with _own_scope(self.cfg), _own_options(self.cfg), ExitStack() as locks:
            _lock(locks, *(s.get(key) for s in outputs for key in ("output_dir", "save_dir")))
            return super().test()

    def _check_latest(self) -> None:
        if self.start.follows_folder and not self._loaded:
            latest = latest_checkpoint(checkpoint_folder(self.cfg))
            if latest and str(latest) != self.start.source:
                raise FileExistsError(
                    f"Another job has just written {latest}. Start this one again."
                )

    def call_hook(self, fn_name: str, **kwargs: Any) -> None:
        if fn_name == "before_run":
            return call_other_hooks(self, fn_name)
        if fn_name == "after_train_iter":
            self._within_step.close()
        if fn_name == "before_train":
            self._prepare_training()
        elif fn_name in ("before_val", "before_test"):
            collect_in_memory(getattr(self, f"{fn_name.removeprefix('before_')}_evaluator"))
        elif fn_name == "after_val_epoch" and self._training:
            record_scores(self, kwargs["metrics"])
        elif fn_name == "after_train_epoch":
            self.epoch_steps = 0
        elif fn_name.endswith("train_iter") and isinstance(self.train_loop, EpochBasedTrainLoop):
            kwargs["batch_idx"] = self.epoch_steps  # the loop counts from 0 after a resume
            self.epoch_steps += fn_name == "after_train_iter"
        super().call_hook(fn_name, **kwargs)
        if fn_name == "before_train":
            self.dump_config(replace=True)  # now that no hook has refused the run
            self._start_acceleration()
        elif fn_name == "before_train_iter":
            self._termination.defer()  # until now there was nothing to save
            if self.accelerator:
                steps = len(self.train_dataloader)
                is_last = steps > 1 and (self.iter + 1) % steps == 0
                self._within_step.enter_context(self.accelerator.step(may_be_short=is_last))
        elif fn_name == "after_train_iter" and self.iter + 1 < self.max_iters:
            self._stop_if_requested()

    def _prepare_training(self) -> None:
        loader = self.train_dataloader
        samples = self.start.samples or from_first_rank(
            lambda: record.training_samples(loader.dataset)
        )
        if self.cfg.get("train_dataloader"):
            made = from_first_rank(lambda: record.make_record(self.cfg, loader, samples))
            # A resumed run started from what its first part did.
            self._record = {**made, "files": {**made["files"], **self._record.get("files", {})}}
        self.start.samples = None
        # The other loop already holds its iterator.
        if self._acceleration.feed and isinstance(self.train_loop, EpochBasedTrainLoop):
            loader = self.train_loop.dataloader = fed(loader, get_device(), self.logger)
        for each in (loader, *([self.val_dataloader] if self.val_loop else [])):
            self._termination.spare_workers(each)
        if self.epoch_steps:
            skip_batches(loader, self.epoch_steps)

    def _start_acceleration(self) -> None:
        wrapper = self.optim_wrapper
        if getattr(wrapper, "clip_grad_kwargs", None):
            clip_without_waiting(wrapper)
        if Accelerator.is_wanted(self._acceleration):
            self.accelerator = Accelerator(
                bare_model(self),
                getattr(wrapper, "optimizer", None),
                self._acceleration,
                self.max_iters - self.iter,
                getattr(self.train_dataloader, "rest", None),
            )

    def _end_acceleration(self) -> None:
        self._within_step.close()
        if self.accelerator:
            self.accelerator.close()
        self.accelerator = None

    def _stop_if_requested(self) -> None:
        if self._termination.is_requested():
            check_weights(self)
            advice = "Go on with --resume." if save_after_step(self) else "It saves no checkpoints."
            self.logger.warning(f"Stopped by SIGTERM after step {self.iter + 1}. {advice}")
            raise SystemExit(128 + signal.SIGTERM)

    def _init_model_weights(self) -> None:
        """Skip what a checkpoint is about to replace: the files that it came from may be gone."""
        if self.start.resumes:
            return
        model = bare_model(self)
        backbone = getattr(model, "backbone", None)
        if backbone is not None and self.cfg.get("load_from"):
            backbone.is_init = True
        elif getattr(backbone, "init_cfg", None):
            parts = model.named_children()
            new = [name for name, part in parts if part is not backbone and [*part.parameters()]]
            self.logger.info(f"New outside the backbone: {', '.join(new)}")
        with reading_with_our_loader():
            on_every_rank(model.init_weights)
        for tensor in model.state_dict().values():
            broadcast(tensor)

    def load_or_resume(self) -> None:
        if not self._loaded:
            if self.start.resumes and self._training:
                self.resume(self.start.source)
            elif source := self.cfg.get("load_from") or self.start.source:
                load_strictly(self, self._read(source), source, new_heads=self._training)
            elif self._job == "test" or not self.cfg.get("train_cfg"):
                self._start_untrained()
        self._loaded, self.start.checkpoint = True, None
        start_averages(self)

    def _start_untrained(self) -> None:
        """A hook with ``start_untrained`` makes a model with new layers fit to test as it is."""
        if hooks := [hook for hook in self.hooks if hasattr(hook, "start_untrained")]:
            self._init_model_weights()
            hooks[0].start_untrained(self)
        else:
            init_training_free(bare_model(self))

    def resume(self, filename: Any, *args: Any, **kwargs: Any) -> None:
        if not (self.start.resumes and self._training and filename == self.start.source):
            raise ValueError("To resume, set resume=True or resume_from=FILE in the config.")
        self._record = dict(record.record_of(self.start.checkpoint))
        self._resumed_config = meta_of(self.start.checkpoint).get("cfg")
        self.epoch_steps = self._record.get("epoch_steps", 0)
        super().resume(filename, *args, **kwargs)

    def load_checkpoint(self, filename: str, map_location: Any = "cpu") -> Any:
        checkpoint = self._read(filename)
        load = load_to_resume if self._training and self.start.resumes else load_strictly
        load(self, checkpoint, filename)
        self._loaded = True
        return checkpoint

    def _read(self, source: str) -> Any:
        if source == self.start.source and self.start.checkpoint is not None:
            return self.start.checkpoint
        return read_for_all_ranks(str(source), self.cfg)

    @master_only
    def save_checkpoint(self, out_dir: str, filename: str, *args: Any, **kwargs: Any) -> None:
        kwargs["meta"] = {**(kwargs.get("meta") or {}), **self._rendering.meta()}
        if self._record:
            kwargs["meta"][RECORD_KEY] = dict(self._record, epoch_steps=self.epoch_steps)
        if "://" in str(out_dir):
            return super().save_checkpoint(out_dir, filename, *args, **kwargs)
        with written_whole(Path(out_dir, filename)) as partial:
            super().save_checkpoint(out_dir, partial.name, *args, **kwargs)

    @master_only
    def dump_config(self, replace: bool = False) -> None:
        """Users resume from this copy, so only training replaces it, and never halfway."""
        name = Path(self.cfg.filename or f"{self.timestamp}.py").with_suffix(".py").name
        path = Path(self.work_dir, name)
        is_source = self.cfg.filename and path.resolve() == Path(self.cfg.filename).resolve()
        # The run's own copy follows a resume that makes it longer. A file that a user wrote stays.
        if not path.exists() or (
            replace and (not is_source or path.read_text("utf-8") == self._resumed_config)
        ):
            with written_whole(path) as partial:
                partial.write_text(self.cfg.pretty_text, "utf-8")


def _own_scope(cfg: Config) -> AbstractContextManager[None]:
    """Loaders and metrics are built late, when another toolbox's scope may be the default."""
    return DefaultScope.overwrite_default_scope(cfg.get("default_scope"))


@contextmanager
def _own_options(cfg: Config) -> Iterator[None]:
    with trusting(cfg.get("trust_checkpoint", False)), naming_unknown_arguments(cfg):
        yield


def _lock(stack: ExitStack, *folders: Any) -> None:
    def lock_all() -> None:
        for folder in folders:
            if folder and ":/" not in str(folder):
                stack.enter_context(locked(folder))

    from_first_rank(lock_all)
