"""One shipped config of each family on generated inputs, and a few of its steps in the Runner."""

from collections.abc import Callable
from typing import Any

import torch
from mmengine import Config
from mmengine.hooks import Hook

from benchmarks.generated import Inputs
from benchmarks.measure import Stopwatch
from mmext.engine.runner import MMExtRunner
from mmext.io.shipped import find_config

Options = dict[str, Any]
Family = tuple[str, Options]
"""A config's name and its overrides."""

_SMALL_ARCH = dict(widths=(8, 12, 16), depths=(1, 1, 2), num_heads=2)
SMALL_RESNET: Options = dict(layers=(1, 1, 1, 1), channels=(4, 4, 6, 8))


def _pretraining(inputs: Inputs, teacher: bool = True, batch: int = 32) -> Family:
    options: Options = {"data_root": inputs.photos(), "train_dataloader.batch_size": batch}
    options["model.teachers.clip"] = inputs.clip() if teacher else None
    if not inputs.small:
        return "mrmae_convvit-base_1xb64-100e_folder", options
    options["model.backbone.arch"] = dict(_SMALL_ARCH, _delete_=True)
    return "mrmae_convvit-tiny_1xb16-15e_folder", options


def _downstream(name: str, data_root: str, **options: Any) -> Family:
    return name, {"data_root": data_root, "model.backbone.init_cfg": None, **options}


def _few_shot(inputs: Inputs, name: str, count: int = 96) -> Family:
    options: Options = dict(
        data_root=inputs.masks(count), **(dict(size=33) if inputs.small else {})
    )
    if "dinov2" in name:
        backbone = inputs.vit()
    else:
        backbone = inputs.resnet(**(SMALL_RESNET if inputs.small else {}))
    return name, {**options, "model.backbone" + ".backbone" * ("pspnet" not in name): backbone}


def _bam(inputs: Inputs) -> Family:
    first_stage = build_runner(FAMILIES["PSPNet"](inputs), inputs, {}).model
    first_stage.init_weights()
    torch.save(first_stage.state_dict(), path := inputs.folder / "pspnet.pth")
    name, options = _few_shot(inputs, "svf_bam_r50-psp_1xb8-50e_own")
    return name, {**options, "model.base_checkpoint": str(path)}


def _reid(inputs: Inputs, name: str, identities: int = 32) -> Family:
    root = inputs.people(identities)
    options: Options = {
        "data_root": f"{root}/Market-1501-v15.09.15" if name.endswith("_own") else root,
        "default_hooks.memory.oracle": True,  # random weights may give one cluster
    }
    if "dinov2" in name:
        options["model.backbone"] = inputs.vit()
    else:
        options["model.backbone"] = inputs.resnet("resnet18" if inputs.small else "resnet50")
    if inputs.small:
        options |= {"size": (32, 16), "model.bn_group_size": 4, "train_dataloader.batch_size": 8}
    return name, options


FAMILIES: dict[str, Callable[[Inputs], Family]] = {
    "SpCL": lambda i: _reid(i, "spcl_r50_1xb64-50e_market1501"),
    "SpCL with a source": lambda i: _reid(i, "spcl_r50_1xb64-50e_personx-to-market1501"),
    "SpCL on own data": lambda i: _reid(i, "spcl_r50_1xb64-50e_own"),
    "SpCL with a ViT": lambda i: _reid(i, "spcl_dinov2-s_1xb64-50e_own"),
    "MR-MAE": _pretraining,
    "ConvMAE": lambda i: _pretraining(i, teacher=False),
    "SVF": lambda i: _few_shot(i, "svf_baseline_r50-in1k_1xb8-50e_own"),
    "SVF with PFENet": lambda i: _few_shot(i, "svf_pfenet_r50-in1k_1xb8-50e_own"),
    "SVF with BAM": _bam,
    "SVF with the ridge head": lambda i: _few_shot(i, "svf_ridge_dinov2-s_1xb8-50e_own"),
    "PSPNet": lambda i: _few_shot(i, "pspnet_r50_1xb12-50e_own"),
    "Classifier": lambda i: _downstream("convvit-tiny_1xb32-30e_folder", i.photos()),
    "Mask R-CNN": lambda i: _downstream(
        "mask-rcnn_convvit-tiny_1xb2-50e_own",
        i.objects(),
        scale=(64, 64) if i.small else (320, 320),
    ),
    "UperNet": lambda i: _downstream("upernet_convvit-tiny_1xb8-10e_own", i.masks(96)),
}
ITERATIONS: dict[str, Callable[[Inputs], Family]] = {
    "mrmae": lambda i: _pretraining(i, batch=128),
    "spcl": lambda i: _reid(i, "spcl_r50_1xb64-50e_market1501", identities=751),
    "svf": lambda i: _few_shot(i, "svf_baseline_r50-in1k_1xb8-50e_own", count=720),
}
"""The runs that are timed. At full size, an epoch of each is longer than the timing."""


def build_runner(family: Family, inputs: Inputs, more: Options) -> MMExtRunner:
    """Build a run that is long enough to be compiled, and that neither validates nor saves."""
    name, options = family
    cfg = Config.fromfile(find_config(name))
    if inputs.small:
        small = dict(batch_size=2, num_workers=0, pin_memory=False)
        cfg.merge_from_dict(dict(train_dataloader=small))
        options = {k: min(v, 8) if k.endswith("batch_size") else v for k, v in options.items()}
    cfg.merge_from_dict({**options, **more, "train_cfg.max_epochs": 10**6})
    cfg.update(work_dir=str(inputs.folder / "run"), log_level="ERROR", custom_hooks=None)
    cfg.update(val_dataloader=None, val_evaluator=None, val_cfg=None)
    cfg.default_hooks.update(checkpoint=None, logger=None)
    return MMExtRunner.from_cfg(cfg)


class _Enough(Exception):
    pass


class _Watch(Hook):
    priority = "LOWEST"

    def __init__(self, stopwatch: Stopwatch) -> None:
        self.stopwatch = stopwatch
        self.losses: list[torch.Tensor] = []

    def after_train_iter(self, runner: Any, *args: Any, **kwargs: Any) -> None:
        self.losses.append(kwargs["outputs"]["loss"].detach())
        if self.stopwatch.count_step():
            raise _Enough


def run_steps(runner: MMExtRunner, stopwatch: Stopwatch) -> list[float]:
    """Train until ``stopwatch`` has had its steps, and return their losses."""
    runner.register_hook(watch := _Watch(stopwatch))
    try:
        runner.train()
    except _Enough:
        return [loss.item() for loss in watch.losses]
    raise RuntimeError("The run has ended before its steps were counted.")
