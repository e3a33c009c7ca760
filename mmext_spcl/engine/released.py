"""Letting the first release's runs and weights work under their shipped config's name."""

from collections.abc import Mapping
from typing import Any

from mmengine import Config

from mmext.config.sections import entry_at
from mmext.engine.loading import read_for_all_ranks
from mmext.engine.patches import overrides_of
from mmext.engine.settings import settling
from mmext.engine.start import Start
from mmext_spcl.core.adaptive import AUTO

# What the own-data configs have gained since, and what they now leave to the data.
_ADDED = (
    "default_hooks.memory.constraints",
    "default_hooks.memory.whiten",
    "default_hooks.safeguard",
    "model.backbone.frozen_stages",
)
_AUTOMATIC = (
    "default_hooks.memory.eps",
    "default_hooks.memory.k1",
    "train_dataloader.sampler.iterations",
)
_CPU_SCHEDULE = [dict(type="MultiStepLR", milestones=[13], gamma=0.2, end=10**9)]


@settling
def keep_released_network(cfg: Config, earlier: Mapping[str, Any]) -> None:
    """A network that was trained on its last stage alone stays as it was, for ``load_from`` too."""
    model = cfg.get("model") or {}
    if not entry_at(model, "neck.stages") or "model.neck.stages" in overrides_of(cfg):
        return
    if not earlier and cfg.get("load_from"):
        earlier = Start(checkpoint=read_for_all_ranks(str(cfg.load_from), cfg)).config()
    if entry_at(earlier, "model.type") == "SpCL" and not entry_at(earlier, "model.neck.stages"):
        del model["neck"]["stages"]
        is_stated = "model.backbone.last_stride" in overrides_of(cfg)
        if not (is_stated or entry_at(earlier, "model.backbone.last_stride")):
            model["backbone"].pop("last_stride", None)


@settling
def keep_released_settings(cfg: Config, earlier: Mapping[str, Any]) -> None:
    """Take those settings back to what the checkpoint's run had, unless they are overridden."""
    hooks = earlier.get("default_hooks") or {}
    if "safeguard" not in cfg.get("default_hooks", {}) or "safeguard" in hooks or not earlier:
        return
    is_shipped = all(not path.startswith("param_scheduler") for path in overrides_of(cfg))
    if is_shipped and cfg.get("param_scheduler") == _CPU_SCHEDULE and "param_scheduler" in earlier:
        cfg.param_scheduler = earlier["param_scheduler"]
    for path in {*_ADDED, *_AUTOMATIC} - overrides_of(cfg):
        parent, _, key = path.rpartition(".")
        section, before = entry_at(dict(cfg.items()), parent), entry_at(earlier, parent) or {}
        if not section or key not in section or (path in _AUTOMATIC and section[key] != AUTO):
            continue
        if key not in before:
            del section[key]
        elif path in _AUTOMATIC:
            section[key] = before[key]
