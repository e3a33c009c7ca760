"""The variable ``size``: finding it from the crops, and carrying it to every pipeline."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from mmengine import Config
from mmengine.logging import print_log
from mmengine.registry import DATASETS

from mmext.config.files import written_in_children
from mmext.config.sections import sections
from mmext.engine.patches import overrides_of
from mmext.engine.settings import placing, settling
from mmext_spcl.core.size import Size, carry_size, median_aspect, pair, shaped, sized_steps

_LEAST_AREA = 32 * 16


@placing
def place_size(cfg: Config) -> None:
    if "pipeline_size" in overrides_of(cfg):
        raise ValueError("pipeline_size only records what the pipelines hold. Did you mean size?")
    carry_size(cfg, _given(cfg))


@settling
def choose_size(cfg: Config, earlier: Mapping[str, Any]) -> None:
    """Turn ``size=dict(area=...)`` into the size of the checkpoint's run, or one for the crops.

    Where a step has its own size, the others stay upright: another shape would not match it.
    """
    if "pipeline_size" not in cfg.get("linked", {}) or not isinstance(cfg.size, dict):
        return
    area = cfg.size.get("area")
    if len(cfg.size) > 1 or not isinstance(area, int) or area < _LEAST_AREA:
        raise ValueError(f"size takes only an area, of 512 pixels or more; got {cfg.size}.")
    size = shaped(area)
    if not all(follows for *_, follows in sized_steps(cfg, _given(cfg))):
        size = earlier.get("pipeline_size", size)
    elif trained := _trained_size(earlier):
        size = trained
    elif aspect := _median_aspect(cfg):
        size = shaped(area, aspect)
        message = f"The median crop is {aspect:.2f} times as high as wide, so size={size}."
        print_log(message, "current")
    cfg.size = size
    place_size(cfg)


def _given(cfg: Config) -> frozenset[str]:
    return overrides_of(cfg).union(written_in_children(cfg.filename))


def _trained_size(earlier: Mapping[str, Any]) -> Size | None:
    """Read it from the steps, since a run may have set those, or have had no ``size``."""
    for step in sections([earlier.get("test_dataloader"), earlier.get("train_dataloader")]):
        if step.get("type") == "Resize" and "scale" in step:
            return pair(step["scale"])[::-1]
    return None


def _median_aspect(cfg: Config) -> float | None:
    """Return None without readable crops. A test needs none, and training names what is wrong."""
    domains = (cfg.get("train_dataloader") or {}).get("dataset", {})
    crops = []
    if domain := domains.get("target") or domains.get("source"):
        with suppress(OSError, ValueError):
            dataset = DATASETS.build({**domain, "lazy_init": True})
            crops = sorted(getattr(dataset, "training_crops", list)(), key=lambda crop: crop.place)
    return median_aspect(crops)
