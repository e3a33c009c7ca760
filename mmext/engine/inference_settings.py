"""The settings with which a checkpoint's model runs on images."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from mmext.config.sections import sections
from mmext.engine.options import check_options
from mmext.engine.overrides import with_overrides
from mmext.engine.settings import resolve, settle_values
from mmext.io.checkpoints import StrPath, meta_of, stored_config
from mmext.io.config_text import parse_config


def inference_settings(
    checkpoint: Any, config: StrPath | None = None, overrides: Mapping[str, Any] | None = None
) -> dict[str, Any]:
    """Return ``model``, test ``pipeline`` and ``clustering`` of ``config`` or the checkpoint.

    The checkpoint's own are not safe to build until they are ``vetted``.
    """
    overrides = {k: v for k, v in (overrides or {}).items() if k != "trust_checkpoint"}
    if config is not None:
        resolve(loaded := with_overrides(Path(config), overrides))
        cfg = loaded.to_dict()
    else:
        cfg = stored_config(checkpoint) or _converted_config(checkpoint)
        if overrides:
            check_options(loaded := with_overrides(cfg, overrides), cfg)
            settle_values(loaded)
            cfg = loaded.to_dict()
    pipelines = [s["pipeline"] for s in sections(cfg.get("test_dataloader")) if "pipeline" in s]
    clustering = cfg.get("default_hooks", {}).get("memory")
    return dict(model=cfg["model"], pipeline=next(iter(pipelines), None), clustering=clustering)


def _converted_config(checkpoint: Any) -> dict[str, Any]:
    """Put the settings that ``mmext convert`` kept where a config has them."""
    text = meta_of(checkpoint).get("inference")
    if not text:
        raise ValueError("The checkpoint carries no config: pass the one that fits it as config.")
    kept = parse_config(f"kept = {text}")["kept"]
    return dict(
        model=kept["model"],
        test_dataloader=dict(dataset=dict(pipeline=kept["pipeline"])),
        default_hooks=dict(memory=kept.get("clustering")),
    )
