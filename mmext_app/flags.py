"""``--epochs``, ``--batch-size`` and ``--size``, as the overrides that they are in a config."""

import re
from dataclasses import dataclass
from typing import Any

from mmext.config.sections import entry_at, joined, leaves, scoped_sections

_STRIDE = 16  # of ConvMAE
_SHORTEST_PHASE = 2  # epochs. After a warm-up of one step, mmengine never raises the learning rate
_SIZED = re.compile(
    r"model\.(backbone\.img_size|data_preprocessor\.size|test_cfg\.(crop_size|stride))"
    r"|(train|val|test)_dataloader\..*pipeline\.\d+\.(scale|crop_size|size)"
)


@dataclass(frozen=True)
class Flags:
    epochs: int | None = None
    batch_size: int | None = None
    size: str | None = None

    def options(self, values: dict[str, Any], keeps_schedule: bool = False) -> dict[str, Any]:
        """Return the overrides for the config that has these ``values``.

        Args:
            keeps_schedule: The config is that of a run under way, so its schedule must stay.
        """
        options: dict[str, Any] = {}
        if self.epochs:
            if not (usual := entry_at(values, "train_cfg.max_epochs")):
                raise ValueError("--epochs needs a config whose train_cfg has max_epochs.")
            options["train_cfg.max_epochs"] = self.epochs
            if not keeps_schedule and self.epochs != usual:
                options |= _stretched_schedule(values, self.epochs)
        if self.batch_size:
            options["train_dataloader.batch_size"] = self.batch_size
        if self.size is not None:
            options |= _resized(values, self.size)
        return options


def _stretched_schedule(values: dict[str, Any], epochs: int) -> dict[str, Any]:
    """Keep the warm-up and each drop of the learning rate at its share of the run."""
    options: dict[str, Any] = {}
    length = values["train_cfg"]["max_epochs"]
    factor = epochs / length
    for path, scheduler, _ in scoped_sections(values.get("param_scheduler"), "param_scheduler"):
        if not scheduler.get("by_epoch", True):
            continue
        if "milestones" in scheduler:
            drops = (max(round(epoch * factor), 1) for epoch in scheduler["milestones"])
            options[joined(path, "milestones")] = list(drops)
        digits = 6 if scheduler.get("convert_to_iter_based") else None
        points = {
            key: max(round(epoch * factor, digits), min(epoch, _SHORTEST_PHASE))
            for key in ("begin", "end", "T_max")
            if 0 < (epoch := scheduler.get(key) or 0) <= length  # a later end means never
        }
        if points.get("begin", 0) >= points.get("end", epochs):
            raise ValueError(
                f"--epochs {epochs} is too short for the phases of this config's learning rate, "
                "such as its warm-up. Give more epochs."
            )
        options |= {joined(path, key): epoch for key, epoch in points.items()}
    return options


def _resized(values: dict[str, Any], text: str) -> dict[str, Any]:
    if not re.fullmatch(r"[1-9]\d*([,x][1-9]\d*)?", text):
        raise ValueError(f"--size takes a side in pixels, or HEIGHT,WIDTH; got '{text}'.")
    sides = tuple(map(int, re.split("[,x]", text)))
    if "size" in values.get("linked", {}):
        return dict(size=sides if len(sides) > 1 else sides[0])
    usual = entry_at(values, "model.backbone.img_size")
    if not isinstance(usual, int):
        raise ValueError("--size does not know this config's sizes. Set them with --cfg-options.")
    if len(set(sides)) > 1 or sides[0] % _STRIDE:
        raise ValueError(f"For this model, --size is one multiple of {_STRIDE}; got {text}.")

    def scaled(value: Any) -> Any:
        if isinstance(value, list | tuple):
            return tuple(map(scaled, value))
        return round(value * sides[0] / usual)

    options = {p: scaled(value) for p, value in leaves(values) if value and _SIZED.fullmatch(p)}
    if entry_at(values, padding := "model.data_preprocessor.pad_size_divisor") == usual:
        options[padding] = sides[0]
    return options
