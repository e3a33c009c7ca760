"""The shipped config that suits a task, the hardware, the data and the starting weights."""

from contextlib import suppress
from fnmatch import fnmatchcase
from os.path import abspath
from pathlib import Path
from typing import Any

from mmext.io.shipped import find_config
from mmext_app.starting_weights import RANDOM, StartingWeights

_PRETRAIN = ("mrmae_convvit-tiny_1xb16-15e_folder", "mrmae_convvit-base_1xb64-100e_folder")
_CLASSIFY = ("convvit-tiny_1xb32-30e_folder", "convvit-base_1xb64-50e_folder")
_DETECT = ("faster-rcnn_convvit-tiny_1xb2-50e_own", "faster-rcnn_convvit-base_1xb2-50e_own")
_SEGMENT = ("svf_ridge_dinov2-s_1xb4-4e_own", "svf_ridge_dinov2-s_1xb8-50e_own")
_REID = ("spcl_r18_1xb32-15e_own", "spcl_clip-b16_1xb64-12e_own")
TASKS = dict(pretrain=_PRETRAIN, classify=_CLASSIFY, detect=_DETECT, segment=_SEGMENT, reid=_REID)
"""Each task's config for a CPU, and for a GPU."""

FINE_TUNING = ("classify", "detect")
"""The tasks that have no downloaded backbone to start from."""

# For given weights, the first pattern that fits their backbone. None leaves it to the hardware.
_FOR_BACKBONE: dict[str, dict[str, str | None]] = dict(
    pretrain=dict(tiny=_PRETRAIN[0], base=_PRETRAIN[1]),
    classify=dict(tiny=_CLASSIFY[0], base=_CLASSIFY[1]),
    detect=dict(tiny=_DETECT[0], base=_DETECT[1]),
    segment={
        "tiny": "svf_ridge_convvit-tiny_1xb4-4e_own",
        "base": "svf_ridge_convvit-base_1xb8-50e_own",
        "[vV][iI][tT]*.*": None,
    },
    reid={
        "tiny": "spcl_convvit-base_1xb64-50e_own",
        "base": "spcl_convvit-base_1xb64-50e_own",
        "resnet18.*": _REID[0],
        "resne*.*": "spcl_r50_1xb64-30e_own",
        "ViT-*.*": _REID[1],
        "vit_*.*": "spcl_dinov2-s_1xb64-20e_own",
    },
)
_UNKNOWN_BACKBONE = "base"  # the ConvMAE that its authors publish, whose files carry no config


def task_folder(task: str, data: str) -> Path:
    """Return the default work directory."""
    path = Path(data).expanduser()
    name = path.stem if path.is_file() else Path(abspath(path)).name
    return Path("work_dirs", f"{task}_{name}")


def choose_config(
    task: str, data: str, weights: StartingWeights | None, overrides: dict[str, Any]
) -> tuple[str, str]:
    """Return a shipped config's name, and why it was chosen.

    Args:
        overrides: The user's, which may say how to read the data.
    """
    import torch

    has_gpu = torch.cuda.is_available()
    name, reasons = TASKS[task][has_gpu], ["a GPU" if has_gpu else "a CPU"]
    if weights and weights.source != RANDOM and (fitting := _for_weights(task, weights)):
        name, reasons = fitting, ["the weights"]
    if task == "pretrain" and _has_class_folders(data):
        name = name.replace("_1xb", "_knn_1xb")
        reasons.append("class folders")
    elif task == "detect":
        has_outlines = _has_outlines(name, {"data_root": data} | overrides)
        name = name.replace("faster-", "mask-") if has_outlines else name
        reasons.append("outlined objects" if has_outlines else "boxes")
    return name, f"chosen for {' and '.join(reasons)}"


def _for_weights(task: str, weights: StartingWeights) -> str | None:
    backbone = weights.backbone
    if weights.model_type is None and not backbone and task in ("pretrain", *FINE_TUNING):
        backbone = _UNKNOWN_BACKBONE
    for pattern, name in _FOR_BACKBONE[task].items():
        if fnmatchcase(backbone or "", pattern):
            return name
    raise ValueError(
        f"No shipped config for {task} is known to fit the backbone of {weights.source}. Give a "
        "CONFIG in place of the task; 'mmext configs' lists them."
    )


def _has_class_folders(data: str) -> bool:
    from mmext.data.class_folders import ClassFolders

    with suppress(ValueError):  # pre-training needs no labels, so faulty ones do not stop it
        return all(ClassFolders(data).listing(split).paths for split in ("train", "val", "test"))
    return False


def _has_outlines(config: str, overrides: dict[str, Any]) -> bool:
    """Whether every training object has an outline, which Mask R-CNN needs."""
    from mmext.engine.overrides import with_overrides

    cfg = with_overrides(find_config(config), overrides)  # this checks and imports the toolboxes
    from mmengine.registry import DATASETS, DefaultScope

    from mmext.engine.settings import settle_values

    settle_values(cfg)
    with DefaultScope.overwrite_default_scope(cfg.default_scope):
        dataset = DATASETS.build(cfg.train_dataloader.dataset)
    rows = map(dataset.get_data_info, range(len(dataset)))
    return all(found["mask"] or found["ignore_flag"] for row in rows for found in row["instances"])
