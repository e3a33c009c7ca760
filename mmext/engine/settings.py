"""Config values that follow from others, worked out once all overrides are in."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from mmengine import Config
from mmengine.registry import DATASETS, DefaultScope


def resolve(cfg: Config) -> None:
    """Settle ``cfg`` in place. Doing it twice changes nothing, so a dumped config runs again."""
    _spread_linked(cfg)
    _place_fold(cfg)
    _count_classes(cfg)
    for key in ("train_dataloader", "val_dataloader", "test_dataloader"):
        if cfg.get(key) and not cfg[key].get("num_workers"):
            cfg[key]["persistent_workers"] = False  # torch refuses it without workers


def _spread_linked(cfg: Config) -> None:
    """Carry an override of a top-level variable, such as ``data_root``, to where it was used.

    mmengine substitutes variables while it reads a file, so overriding one later does nothing.
    ``linked`` records the value that was substituted. Entries that have the variable's name and
    still hold that value take the new one; entries set to something else keep theirs. A
    ``num_classes`` that counted ``classes`` follows them.
    """
    for name, old in list(cfg.get("linked", {}).items()):
        for section in sections([cfg[key] for key in cfg]):
            if name in section and section[name] == old:
                section[name] = cfg[name]
            if name == "classes" and old and section.get("num_classes") == len(old):
                section["num_classes"] = len(cfg.classes)


def _place_fold(cfg: Config) -> None:
    """Give each fold its own default work directory, and fill ``{fold}`` in the model's paths."""
    if "fold" not in cfg.get("linked", {}):
        return
    if cfg.filename and Path(cfg.get("work_dir", "")) == Path("work_dirs", Path(cfg.filename).stem):
        cfg.work_dir = str(Path(cfg.work_dir, f"fold{cfg.fold}"))
    for section in sections(cfg.get("model")):
        for key, value in section.items():
            if isinstance(value, str):
                section[key] = value.replace("{fold}", str(cfg.fold))


def _count_classes(cfg: Config) -> None:
    """Replace ``num_classes='auto'`` in the model with the training set's class count."""
    automatic = [s for s in sections(cfg.get("model")) if s.get("num_classes") == "auto"]
    if automatic:
        with DefaultScope.overwrite_default_scope(cfg.get("default_scope")):
            dataset = DATASETS.build({**cfg.train_dataloader.dataset, "lazy_init": True})
        for section in automatic:
            section["num_classes"] = len(dataset.metainfo["classes"])


def sections(node: Any) -> Iterator[dict[str, Any]]:
    """Yield every dict in a nested config."""
    if isinstance(node, dict):
        yield node
        node = list(node.values())
    if isinstance(node, list | tuple):
        for child in node:
            yield from sections(child)
