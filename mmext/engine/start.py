"""Where a run starts from, worked out and checked before anything is written."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mmengine import Config
from mmengine.logging import HistoryBuffer
from mmengine.registry import DefaultScope
from torch.utils.data import DataLoader

from mmext.config.sections import sections
from mmext.data.rendering import RunRendering
from mmext.engine.comparison import changed_data, changed_settings
from mmext.engine.loaders import build_loader
from mmext.engine.loading import read_for_all_ranks
from mmext.engine.options import check_options
from mmext.engine.ranks import from_first_rank, join_processes, on_every_rank
from mmext.engine.record import (
    Samples,
    keep_classes,
    read_data_as_before,
    record_of,
    training_samples,
)
from mmext.engine.schedule import check_loop
from mmext.engine.settings import settle_from_data, settle_values
from mmext.io.checkpoints import latest_checkpoint, meta_of, stored_config
from mmext.io.stored_settings import carried_config
from mmext.io.unpickling import History, Inert


@dataclass
class Start:
    """
    Attributes:
        source: The file to resume, or else ``load_from``.
        checkpoint: What that holds.
        follows_folder: Whether the folder's latest checkpoint was asked for, found or not.
        loader: The training data, if a resume had to compare it; and its ``samples``.
    """

    source: str | None = None
    checkpoint: Any = None
    resumes: bool = False
    follows_folder: bool = False
    loader: DataLoader | None = None
    samples: Samples | None = None

    def config(self) -> dict[str, Any]:
        """Return what the checkpoint carries of its config. Weights may come without."""
        with suppress(ValueError):
            return carried_config(self.checkpoint, {})
        return {}


def checked_start(cfg: Config, trains: bool = True) -> Start:
    """Settle ``cfg`` in place, and refuse its mistakes or a changed run. Nothing is written."""
    settle_values(cfg)
    join_processes(cfg)
    start = find_start(cfg, trains and bool(cfg.get("train_cfg")))
    check_options(cfg, start.config())
    if trains:
        check_loop(cfg)
    carry_over(cfg, start, trains)
    earlier = start.config() if start.resumes or not trains else {}
    on_every_rank(lambda: settle_from_data(cfg, earlier))
    rendering = RunRendering.continuing(cfg, start.checkpoint)
    if start.resumes:
        on_every_rank(lambda: _prepare_to_resume(cfg, start))
        seed, per_rank = cfg.randomness.seed, cfg.randomness.get("diff_rank_seed", False)
        with DefaultScope.overwrite_default_scope(cfg.get("default_scope")):
            loader = start.loader = build_loader(
                rendering.share(cfg.train_dataloader), seed, per_rank
            )
        samples = start.samples = from_first_rank(lambda: training_samples(loader.dataset))
        changes = changed_data(cfg, loader, samples, start.checkpoint)
        on_every_rank(lambda: _refuse_changes(start, [*changes][:1]))
    return start


def find_start(cfg: Config, trains: bool = True) -> Start:
    """Take ``resume`` and ``resume_from`` out of ``cfg``, and read the checkpoint to start from.

    Without one to resume, ``load_from`` still starts the run.
    """
    wanted = _take_resume_option(cfg)
    found: str | Path | None = wanted
    if wanted == "auto":
        found = from_first_rank(lambda: latest_checkpoint(checkpoint_folder(cfg)))
    elif wanted and trains:  # a work directory would stand for its best model
        found = from_first_rank(lambda: latest_checkpoint(wanted)) or wanted
    source = (found or cfg.get("load_from")) if trains else (cfg.get("load_from") or found)
    if not source:
        return Start(follows_folder=wanted == "auto")
    checkpoint = read_for_all_ranks(str(source), cfg)
    return Start(str(source), checkpoint, trains and bool(found), wanted == "auto")


def carry_over(cfg: Config, start: Start, trains: bool) -> None:
    """Have ``cfg`` read its data as the checkpoint's run did, if that trained the same model."""
    earlier = start.config()
    is_ours = "runner_type" in earlier or "inference" in meta_of(start.checkpoint)
    kinds = {section.get("type") for section in sections(cfg.get("model"))}
    if earlier and not (is_ours and earlier["model"]["type"] in kinds):
        return
    read_data_as_before(cfg, start.checkpoint)
    if start.resumes or not trains:
        keep_classes(cfg, earlier)


def checkpoint_folder(cfg: Config) -> Path:
    out_dir = (cfg.get("default_hooks", {}).get("checkpoint") or {}).get("out_dir")
    return Path(out_dir, Path(cfg.work_dir).absolute().name) if out_dir else Path(cfg.work_dir)


def _take_resume_option(cfg: Config) -> str | None:
    """``resume_from`` is how our scripts pass ``--resume``.

    The toolboxes' own set ``resume``, and then ``load_from`` is either the file to resume, or
    cleared, or left as the config file has it.
    """
    wanted = cfg.pop("resume_from", None)
    if wanted is None and cfg.get("resume"):
        file = Config.fromfile(cfg.filename, import_custom_modules=False) if cfg.filename else {}
        start = None if file.get("resume") else file.get("load_from")
        wanted = cfg.get("load_from") if cfg.get("load_from") not in (None, start) else "auto"
        cfg.load_from = start
    cfg.resume = False
    return wanted


def _prepare_to_resume(cfg: Config, start: Start) -> None:
    """Refuse a checkpoint without training state or with other settings, and take its seed."""
    checkpoint = start.checkpoint
    needed = {"optimizer", "message_hub", *["param_schedulers"] * bool(cfg.get("param_scheduler"))}
    if not (stored_config(checkpoint) and needed - {"param_schedulers"} <= checkpoint.keys()):
        _refuse(start, "the checkpoint holds no training state.")
    if stored_config(checkpoint).get("param_scheduler") and not needed <= checkpoint.keys():
        _refuse(start, "the checkpoint holds no training state of the learning-rate schedule.")
    meta, hub = checkpoint["meta"], checkpoint["message_hub"]
    # At the end of an epoch the checkpoint counts it as done, while the log is still in it.
    in_epochs = "max_epochs" in stored_config(checkpoint)["train_cfg"]
    if in_epochs and not record_of(checkpoint) and hub["runtime_info"]["epoch"] == meta["epoch"]:
        _refuse(start, "the checkpoint is from within an epoch, and too old to hold all state.")
    meta.pop("config", None)  # mmengine would execute it
    hub["runtime_info"].pop("cfg", None)  # it would replace this run's
    for state in sections(checkpoint.get("param_schedulers")):
        for name in [
            name for name, value in state.items() if value is Inert or isinstance(value, Inert)
        ]:
            del state[name]  # a method, which the new scheduler has too
    for name, history in hub["log_scalars"].items():
        if isinstance(history, History):
            hub["log_scalars"][name] = HistoryBuffer(*history.arguments())
    if cfg.get("randomness", {}).get("seed") is None:
        cfg.randomness = {**cfg.get("randomness", {}), "seed": meta["seed"]}
    _refuse_changes(start, changed_settings(cfg, checkpoint))


def _refuse_changes(start: Start, changes: list[str]) -> None:
    if changes:
        more = [f"{len(changes) - 6} more settings differ."] * (len(changes) > 6)
        advice = "Restore that, or resume with the config that the run saved."
        _refuse(start, " ".join([*changes[:6], *more, advice]))


def _refuse(start: Start, cause: str) -> None:
    raise ValueError(
        f"Cannot resume: {cause} To start a new run from its weights, set "
        f"load_from={start.source} and choose another --work-dir."
    )
