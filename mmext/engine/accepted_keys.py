"""The keys that each section of a config may have."""

import dis
import inspect
from dataclasses import dataclass
from typing import Any

from mmengine import Config, registry

from mmext.config.sections import scoped_sections
from mmext.data.rendering import OPTIONS
from mmext.engine.option_names import RUNNER_SETTINGS
from mmext.engine.registries import registered

SETTINGS = [*RUNNER_SETTINGS, *OPTIONS]
"""The top-level keys that the runner or the toolboxes' scripts read."""

_REGISTRIES = {
    "dataloader": (registry.DATASETS, registry.TRANSFORMS, registry.DATA_SAMPLERS),
    "evaluator": (registry.METRICS,),
    "hooks": (registry.HOOKS,),
    "model": (registry.MODELS, registry.TASK_UTILS),
    "scheduler": (registry.PARAM_SCHEDULERS,),
    "wrapper": (registry.OPTIM_WRAPPERS, registry.OPTIMIZERS),
}
# The sections that are no class's arguments, by the end of their path. These have no other keys:
_CLOSED = {
    "auto_scale_lr": "base_batch_size enable",
    "_dataloader": """batch_sampler batch_size collate_fn dataset disable_subprocess_warning
        drop_last in_order multiprocessing_context num_batch_per_epoch num_workers
        persistent_workers pin_memory pin_memory_device prefetch_factor sampler timeout
        worker_init_fn""",
    "env_cfg": "cudnn_benchmark dist_cfg mp_cfg resource_limit",
    "filter_cfg": "bbox_min_size filter_empty_gt min_size",
    "paramwise_cfg": """bias_decay_mult bias_lr_mult bypass_duplicate custom_keys decay_rate
        decay_type dcn_offset_lr_mult dwconv_decay_mult flat_decay_mult force_default_settings
        full_rate layer_decay_rate norm_decay_mult num_layers""",
    "randomness": "deterministic diff_rank_seed seed",
    "_cfg.rcnn": """assigner carl debug dynamic_rcnn importance_sample_ratio isr
        mask_size mask_thr_binary max_num_grid max_per_img nms num_points oversample_ratio
        pos_radius pos_weight sampler scale_factor score_thr subdivision_num_points
        subdivision_steps""",
    "_cfg.rpn": """allowed_border assigner center_ratio debug ga_assigner ga_sampler ignore_ratio
        max_per_img min_bbox_size nms nms_post nms_pre pos_weight sampler""",
    "_cfg.rpn_proposal": "max_per_img min_bbox_size nms nms_post nms_pre",
}
# And these usually have these:
_OPEN = {
    "data_prefix": "img img_path seg seg_map_path",
    "init_cfg": "checkpoint map_location prefix",
    "metainfo": "classes palette",
    "optim_wrapper": "accumulative_counts clip_grad constructor dtype loss_scale paramwise_cfg",
    "test_cfg": "fp16",
    "train_cfg": "augments by_epoch dynamic_intervals max_epochs max_iters val_begin val_interval",
}
_PER_KEY = ("decay_mult", "lars_exclude", "lr_mult")
# A two-stage detector's train_cfg and test_cfg, and a segmentor's, are told by one of their keys.
_MODEL_CFGS = {"rcnn": "rcnn rpn rpn_proposal", "mode": "crop_size mode stride"}


@dataclass
class Accepted:
    """
    Attributes:
        closed: Any other key would be passed over in silence, so it is for us to refuse.
    """

    section: dict[str, Any]
    keys: set[str]
    closed: bool = False


def accepted_keys(cfg: Config) -> dict[str, Accepted]:
    """Return, by path, each section whose keys are known."""
    found: dict[str, Accepted] = {}
    for top in (key for key in SETTINGS if cfg.get(key)):
        registries = _REGISTRIES.get(top.rpartition("_")[2], ())
        for path, section, scope in scoped_sections(cfg[top], top, cfg.get("default_scope") or ""):
            own = _plain_section(path, section)
            kinds = (registered(root, section.get("type"), scope) for root in registries)
            if inspect.isclass(kind := next(filter(None, kinds), None)):
                _add_arguments(own, kind)
            if ".custom_keys." in path and (optimizer := found.get("optim_wrapper.optimizer")):
                own = Accepted(section, {*_PER_KEY, *optimizer.keys}, closed=True)
            if "paramwise_cfg" in path and _has_own_constructor(cfg.optim_wrapper, scope):
                own.closed = False
            if own.keys:
                found[path] = own
    return found


def _plain_section(path: str, section: dict[str, Any]) -> Accepted:
    if path in ("model.train_cfg", "model.test_cfg"):
        for keys in (keys for key, keys in _MODEL_CFGS.items() if key in section):
            return Accepted(section, set(keys.split()), closed=True)
    for end, keys in (_CLOSED | _OPEN).items():
        if path.endswith(end):
            return Accepted(section, set(keys.split()), closed=end in _CLOSED)
    return Accepted(section, set())


def _has_own_constructor(optim_wrapper: dict[str, Any], scope: str) -> bool:
    name = optim_wrapper.get("constructor", "DefaultOptimWrapperConstructor")
    kind = registered(registry.OPTIM_WRAPPER_CONSTRUCTORS, name, scope)
    return not getattr(kind, "__module__", "").startswith("mm")


def _add_arguments(accepted: Accepted, kind: type) -> None:
    """A class that hands its ``**kwargs`` to another than its parent names it ``options_of``."""
    if hasattr(kind, "options_of"):
        _add_arguments(accepted, kind.options_of)
    for init in (
        vars(owner)["__init__"] for owner in kind.__mro__[:-1] if "__init__" in vars(owner)
    ):
        if not inspect.isfunction(init := inspect.unwrap(init)):
            return
        spec = inspect.getfullargspec(init)
        accepted.keys |= {*spec.args[1:], *spec.kwonlyargs}
        if not spec.varkw:
            return
        if not any(spec.varkw in str(step.argval) for step in dis.get_instructions(init)):
            accepted.closed = True  # it takes any keyword, and never looks at them
            return
