"""``mmext doctor``."""

import platform
from dataclasses import dataclass

from mmext.stack import NEEDS, StackError, installed, require

_SHOWN = ("torch", "mmengine", "mmcv", "mmpretrain", "mmseg", "mmdet", "timm", "open_clip_torch")


@dataclass(frozen=True)
class Diagnosis:
    """
    Attributes:
        problems: For each feature, why it does not work and the remedy, or None.
    """

    installed: dict[str, str]
    problems: dict[str, str | None]


def diagnose() -> Diagnosis:
    import torch

    versions = {"Python": platform.python_version()}
    for module in _SHOWN:
        versions |= installed(module) or {module: "not installed"}
    versions |= installed("transformers")  # not needed, but the toolboxes import it if it is there
    gpus = [torch.cuda.get_device_name(i) for i in range(torch.cuda.device_count())]
    versions["GPUs"] = ", ".join(gpus) or "none"
    problems: dict[str, str | None] = dict.fromkeys(NEEDS)
    for feature in NEEDS:
        try:
            require(feature)
        except StackError as error:
            problems[feature] = str(error)
    return Diagnosis(versions, problems)
