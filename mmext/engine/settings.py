"""Config values that follow from others, worked out once all overrides are in."""

from collections.abc import Callable, Mapping
from typing import Any

from mmengine import Config
from mmengine.registry import DATASETS, DefaultScope

from mmext.config.linked import spread_linked
from mmext.config.sections import sections
from mmext.engine.accepted_keys import SETTINGS
from mmext.engine.options import check_options
from mmext.engine.patches import overrides_of

Placing = Callable[[Config], None]
Settling = Callable[[Config, Mapping[str, Any]], None]
_PLACING: list[Placing] = []
_SETTLING: list[Settling] = []


def placing(function: Placing) -> Placing:
    """Register a plugin's rule for paths. It sees every config before its checkpoint is sought."""
    _PLACING.append(function)
    return function


def settling(function: Settling) -> Settling:
    """Register a plugin's rule for values that follow from the data. It sees every config.

    It also gets the stored config of the checkpoint that is resumed or tested, if there is one.
    """
    _SETTLING.append(function)
    return function


def resolve(cfg: Config, earlier: Mapping[str, Any] | None = None) -> None:
    """Check and settle ``cfg`` in place. Doing it twice changes nothing, so a dump runs again.

    Args:
        earlier: See ``check_options``.
    """
    check_options(cfg, earlier)
    settle_values(cfg)
    settle_from_data(cfg, earlier or {})


def settle_values(cfg: Config) -> None:
    """The part of ``resolve`` that builds nothing and reads no data."""
    spread_linked(cfg, overrides_of(cfg), cfg.filename)
    for place in _PLACING:
        place(cfg)
    for key in ("train_dataloader", "val_dataloader", "test_dataloader"):
        if cfg.get(key) and not cfg[key].get("num_workers"):
            cfg[key]["persistent_workers"] = False  # torch refuses it without workers


def settle_from_data(cfg: Config, earlier: Mapping[str, Any]) -> None:
    """The rest of ``resolve``, which may read the training data."""
    with DefaultScope.overwrite_default_scope(cfg.get("default_scope")):
        for settle in _SETTLING:
            settle(cfg, earlier)
        _count_classes(cfg)


def stand_alone(cfg: Config) -> None:
    """Make ``cfg`` a config to edit: with its overrides carried through, and settings alone."""
    check_options(cfg)
    spread_linked(cfg, overrides_of(cfg), cfg.filename)
    for key in [key for key in cfg if key not in (*SETTINGS, *cfg.get("linked", ()))]:
        cfg.pop(key)  # editing a helper variable of the original would do nothing


def _count_classes(cfg: Config) -> None:
    """Replace ``num_classes='auto'`` in the model with the training set's class count."""
    automatic = [s for s in sections(cfg.get("model")) if s.get("num_classes") == "auto"]
    if automatic:
        dataset = DATASETS.build({**cfg.train_dataloader.dataset, "lazy_init": True})
        for section in automatic:
            section["num_classes"] = len(dataset.metainfo["classes"])
