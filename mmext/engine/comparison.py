"""Whether a run that resumes from a checkpoint is the run that wrote it."""

import os
from collections.abc import Iterator, Mapping
from fnmatch import fnmatchcase
from typing import Any

from mmengine import Config
from mmengine.dist import get_world_size
from mmengine.registry import HOOKS
from torch.utils.data import DataLoader

from mmext.config.sections import leaves, sections
from mmext.data.rendering import OPTIONS
from mmext.engine.record import (
    Samples,
    read_data_as_before,
    record_of,
    total_batch,
    weight_files,
    weights_digest,
)
from mmext.engine.registries import registered
from mmext.io.checkpoints import stored_config
from mmext.io.config_text import parse_config

# What decides the weights that a run ends with.
_TRAINING = (
    "auto_scale_lr",
    "custom_hooks",
    "data_preprocessor",
    "default_hooks",
    "model",
    "optim_wrapper",
    "param_scheduler",
    "sync_bn",
    "train_cfg",
    "train_dataloader",
    *OPTIONS,
)
_MAY_CHANGE = (
    # The machine and the precision. The total batch is compared instead of each process's.
    *(f"train_dataloader.{key}" for key in ("batch_size", "num_workers", "persistent_workers")),
    *(f"train_dataloader.{key}" for key in ("pin_memory*", "prefetch_factor", "timeout")),
    *(f"optim_wrapper.{key}" for key in ("dtype", "loss_scale*", "type")),
    "model.*with_cp",
    "model.*.in_channels",  # the backbone decides it, so a config may leave it out
    # Where the data is. The samples themselves are compared instead.
    *(f"train_dataloader.dataset.*{key}" for key in ("ann_file", "data_prefix*", "data_root")),
    # Scoring, logging and saving. By `by_epoch`, files get names that do not sort together.
    *(f"train_cfg.{key}" for key in ("dynamic_intervals*", "val_begin", "val_interval")),
    *(f"default_hooks.{key}.*" for key in ("logger", "non_finite", "timer", "visualization")),
    "default_hooks.checkpoint.[!b]*",
    "model.test_cfg.*",
)
_LENGTH = ("train_cfg.max_epochs", "train_cfg.max_iters")
_WATCHING_HOOKS = ("EarlyStoppingHook", "EmptyCacheHook", "ProfilerHook")


def changed_settings(cfg: Config, checkpoint: Mapping[str, Any]) -> list[str]:
    """Name, in a sentence each, what ``cfg`` would train otherwise than the checkpoint's run."""
    old, record = stored_config(checkpoint), record_of(checkpoint)
    read_data_as_before(old, checkpoint)
    was, wanted = (_training_settings(c, cfg) for c in (old, parse_config(cfg.pretty_text)))
    was["randomness.seed"] = checkpoint["meta"]["seed"]
    wanted["randomness.seed"] = cfg.randomness.seed
    if all("end" in scheduler for scheduler in _schedulers(cfg)):  # none follows the run's length
        was.update({path: wanted.get(path) for path in _LENGTH})
    found = []
    before, digests = weight_files(old), record.get("files", {})
    was["load_from"], wanted["load_from"] = (
        cfg.get("load_from") and old.get("load_from"),
        cfg.get("load_from"),
    )
    for setting, path in weight_files(cfg).items():
        # Only a teacher's file is read again. The starting weights' run may have gone on.
        is_teacher = setting.endswith(".checkpoint") and "init_cfg" not in setting
        if path == before.get(setting) and not is_teacher:
            continue
        digest = weights_digest(path)
        if digest and digests.get(setting) not in (None, digest):
            found.append(f"{path} is another file than {setting} was.")
        is_gone = setting in before and not record and not os.path.exists(before[setting])
        if digest and (digests.get(setting) or is_gone):
            was[setting] = path  # it has moved
    return found + [
        f"{path} was {_shown(was.get(path))} and is now {_shown(wanted.get(path))}."
        for path in sorted(was.keys() | wanted.keys())
        if was.get(path) != wanted.get(path)
    ]


def replaced_weights(cfg: Config, checkpoint: Mapping[str, Any]) -> list[str]:
    """Return the files that the run started from, and that now hold other weights."""
    digests = record_of(checkpoint).get("files", {})
    return [
        path
        for setting, path in weight_files(cfg).items()
        if digests.get(setting) and weights_digest(path) not in (None, digests[setting])
    ]


def _training_settings(cfg: Mapping[str, Any], own: Config) -> dict[str, Any]:
    def trains(hook: Mapping[str, Any]) -> bool:
        kind = registered(HOOKS, hook.get("type"), own.get("default_scope") or "")
        return not (getattr(kind, "only_watches", False) or hook.get("type") in _WATCHING_HOOKS)

    kept = {key: cfg.get(key) for key in _TRAINING}
    kept["custom_hooks"] = [*filter(trains, kept["custom_hooks"] or ())] or None
    kept["default_hooks"] = {
        k: v for k, v in (kept["default_hooks"] or {}).items() if v and trains(v)
    }
    kept["param_scheduler"] = _schedulers(cfg) or None
    return {
        path: _as_lists(value)
        for path, value in leaves(kept)
        if not any(fnmatchcase(path, pattern) for pattern in _MAY_CHANGE)
    }


def _schedulers(cfg: Any) -> list[dict[str, Any]]:
    return [section for section in sections(cfg.get("param_scheduler")) if "type" in section]


def _as_lists(value: Any) -> Any:
    return [*map(_as_lists, value)] if isinstance(value, list | tuple) else value


def _shown(value: Any) -> str:
    return "not set" if value is None else repr(value)


def changed_data(
    cfg: Config, loader: DataLoader, samples: Samples, checkpoint: Mapping[str, Any]
) -> Iterator[str]:
    """Name how the batches differ from those of the checkpoint's run, the likeliest cause first."""
    meta, old, record = checkpoint["meta"], stored_config(checkpoint), record_of(checkpoint)
    batch, sums = total_batch(cfg, loader, get_world_size()), record.get("samples")
    # Without a record, only a run in one process tells its total batch.
    is_known = old.get("launcher", "none") == "none" or hasattr(loader.batch_sampler, "total")
    if (was := record.get("batch", total_batch(old, loader, 1) if is_known else batch)) != batch:
        yield f"train_dataloader.batch_size made a total batch of {was} and now makes {batch}."
    classes = (getattr(loader.dataset, "metainfo", None) or {}).get("classes") or ()
    trained = (meta.get("dataset_meta") or {}).get("classes") or ()
    for label, (before, now) in enumerate(zip(trained, classes, strict=False)):
        if before != now:
            yield f"Label {label} was '{before}' in the training data and is now '{now}'."
    if sums is not None and len(sums) != len(samples.sums):
        yield f"The training data had {len(sums)} images and now has {len(samples.sums)}."
    elif sums is not None and (changed := (sums != samples.sums).nonzero()).numel():
        yield (
            f"In the training data, {len(changed)} of the {len(sums)} images have other content, "
            f"labels or places in the order; the first is {samples.names[int(changed[0])]}."
        )
    info = checkpoint["message_hub"]["runtime_info"]
    if "max_epochs" in old["train_cfg"] and "max_iters" in info:
        steps = info["max_iters"] // info["max_epochs"]
        if steps != len(loader):
            yield f"An epoch of the training data had {steps} steps and now has {len(loader)}."
