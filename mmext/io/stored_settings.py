"""The settings with which a checkpoint's model runs on images.

Beside the model and its test pipeline, a plugin may declare ``extra`` ones: by their name, the
path at which a config has them.
"""

from collections.abc import Mapping
from typing import Any

from mmext.config.sections import entry_at, sections
from mmext.io.checkpoints import meta_of, stored_config
from mmext.io.config_text import parse_config


def inference_settings(cfg: dict[str, Any], extra: Mapping[str, str]) -> dict[str, Any]:
    """Return a config's ``model``, its test ``pipeline`` and its ``extra`` settings."""
    pipelines = [s["pipeline"] for s in sections(cfg.get("test_dataloader")) if "pipeline" in s]
    others = {name: entry_at(cfg, path) for name, path in extra.items()}
    return dict(model=cfg["model"], pipeline=next(iter(pipelines), None), **others)


def carried_config(checkpoint: Any, extra: Mapping[str, str]) -> dict[str, Any]:
    """Return a run's config, or what ``mmext convert`` kept of it. It is not yet ``vetted``."""
    if cfg := stored_config(checkpoint):
        return cfg
    if not (text := meta_of(checkpoint).get("inference")):
        raise ValueError("The checkpoint carries no config: pass the one that fits it as config.")
    return as_config(parse_config(f"kept = {text}")["kept"], extra)


def as_config(settings: Mapping[str, Any], extra: Mapping[str, str]) -> dict[str, Any]:
    """Put ``inference_settings`` where a config has them."""
    cfg: dict[str, Any] = {}
    places = dict(extra, model="model", pipeline="test_dataloader.dataset.pipeline")
    for name, path in places.items():
        *parents, key = path.split(".")
        section = cfg
        for parent in parents:
            section = section.setdefault(parent, {})
        section[key] = settings.get(name)
    return cfg
