"""Keeping a loop that counts iterations from the settings that wait for an epoch to end."""

from mmengine import Config

from mmext.config.sections import scoped_sections


def check_loop(cfg: Config) -> None:
    """To that loop the whole run is one epoch, so such settings silently never act."""
    loop = cfg.get("train_cfg") or {}
    if loop.get("by_epoch", True) and "IterBased" not in str(loop.get("type")):
        return
    waiting = [
        path
        for path, scheduler, _ in scoped_sections(cfg.get("param_scheduler"), "param_scheduler")
        if "type" in scheduler
        and scheduler.get("by_epoch", True)
        and not (scheduler.get("convert_to_iter_based") and "end" in scheduler)
    ]
    checkpoint = cfg.get("default_hooks", {}).get("checkpoint", {})
    if checkpoint is not None and checkpoint.get("by_epoch", True):
        waiting.append("default_hooks.checkpoint")
    if waiting:
        raise ValueError(
            f"train_cfg counts iterations (by_epoch=False), but {' and '.join(waiting)} would "
            "count epochs. Set by_epoch=False there too, with lengths in iterations and without "
            "convert_to_iter_based."
        )
