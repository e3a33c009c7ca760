"""Refusing the options that nothing would read, by naming the nearest that something does."""

import inspect
import re
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from difflib import get_close_matches
from typing import Any

from mmengine import Config, registry

from mmext.engine.config_files import ConfigFile, config_files
from mmext.engine.patches import overrides_of
from mmext.engine.sections import joined, leaves, registered, scoped_sections

_SETTINGS = """activation_checkpointing auto_scale_lr compile custom_hooks custom_imports
    data_preprocessor default_hooks default_scope efficient_conv_bn_eval env_cfg experiment_name
    find_unused_parameters launcher linked load_from log_level log_processor model
    model_wrapper_cfg optim_wrapper param_scheduler randomness resume resume_from runner_type
    sync_bn test_cfg test_dataloader test_evaluator train_cfg train_dataloader trust_checkpoint
    tta_model tta_pipeline val_cfg val_dataloader val_evaluator visualizer work_dir"""
SETTINGS = _SETTINGS.split()
"""The top-level keys that the runner or the toolboxes' scripts read."""

_REGISTRIES = {
    "dataloader": (registry.DATASETS, registry.TRANSFORMS, registry.DATA_SAMPLERS),
    "evaluator": (registry.METRICS,),
    "hooks": (registry.HOOKS,),
    "model": (registry.MODELS,),
    "scheduler": (registry.PARAM_SCHEDULERS,),
    "wrapper": (registry.OPTIM_WRAPPERS, registry.OPTIMIZERS),
}
# The keys of the sections that are no class's arguments, by the end of their path.
_PLAIN_SECTIONS = {
    "auto_scale_lr": "base_batch_size enable",
    "_dataloader": """batch_sampler batch_size collate_fn dataset drop_last num_batch_per_epoch
        num_workers persistent_workers pin_memory pin_memory_device prefetch_factor sampler timeout
        worker_init_fn""",
    "data_prefix": "img img_path seg seg_map_path",
    "env_cfg": "cudnn_benchmark dist_cfg mp_cfg resource_limit",
    "filter_cfg": "bbox_min_size filter_empty_gt min_size",
    "init_cfg": "checkpoint map_location prefix",
    "metainfo": "classes palette",
    "optim_wrapper": "accumulative_counts clip_grad constructor dtype loss_scale paramwise_cfg",
    "paramwise_cfg": """bias_decay_mult bias_lr_mult bypass_duplicate custom_keys decay_rate
        decay_type dcn_offset_lr_mult dwconv_decay_mult flat_decay_mult full_rate layer_decay_rate
        norm_decay_mult num_layers""",
    "randomness": "deterministic diff_rank_seed seed",
    "rcnn": "assigner debug mask_size mask_thr_binary max_per_img nms pos_weight sampler score_thr",
    "rpn": "allowed_border assigner debug max_per_img min_bbox_size nms nms_pre pos_weight sampler",
    "rpn_proposal": "max_per_img min_bbox_size nms nms_pre",
    "test_cfg": "crop_size fp16 mode rcnn rpn stride",
    "train_cfg": """augments by_epoch dynamic_intervals max_epochs max_iters rcnn rpn rpn_proposal
        val_begin val_interval""",
}
_CLOSED_SECTIONS = ("auto_scale_lr", "env_cfg", "randomness")
_READ_BY_BUILDERS = {"_delete_", "_scope_", "convert_to_iter_based", "priority", "type"}


def check_options(cfg: Config, earlier: Mapping[str, Any] | None = None) -> None:
    """Refuse a top-level key that has no effect, and a nested one that is a slip for another.

    Any other unknown argument is its class's to refuse; see ``naming_unknown_arguments``.

    Args:
        earlier: The config that a checkpoint carries. Its run has lived with what that holds.

    Raises:
        ValueError: Naming the key and the nearest real ones.
    """
    settings = [*SETTINGS, *cfg.get("linked", ())]
    accepted, values = _accepted(cfg), dict(leaves(cfg.to_dict()))
    old = dict(leaves(dict(earlier or {})))
    places = [joined(path, key) for path, (_, keys) in accepted.items() for key in sorted(keys)]
    places = list(dict.fromkeys([*(p for p in values if p.partition(".")[0] in SETTINGS), *places]))
    files = config_files(cfg.filename)

    def is_new(path: str) -> bool:
        below = (p for p in values if p == path or p.startswith(f"{path}."))
        return any(p not in old or old[p] != values[p] for p in below)

    for key in (key for key in cfg if key not in settings and key[0] != "_" and is_new(key)):
        namesakes = [p for p in places if p.endswith(f".{key}") and not p.startswith("linked.")]
        slips = get_close_matches(key, set(settings) - {"tta_pipeline"}, 1, 0.8)
        is_copied = any(values.get(place, ...) == cfg[key] for place in namesakes)
        is_misplaced = namesakes and not is_copied and not isinstance(cfg[key], dict | list | tuple)
        if _is_idle(key, cfg, files, bool(slips or is_misplaced)):
            _refuse(key, slips or namesakes or _nearest(key, [*settings, *places]))
    for path, (section, keys) in accepted.items():
        for key in (k for k in section if k not in keys | _READ_BY_BUILDERS):
            slips = get_close_matches(str(key), keys, 1, 0.8)
            if (slips or path in _CLOSED_SECTIONS) and is_new(joined(path, key)):
                _refuse(joined(path, key), [joined(path, name) for name in slips or sorted(keys)])


@contextmanager
def naming_unknown_arguments(cfg: Config) -> Iterator[None]:
    """Turn a class's ``TypeError`` about an argument from ``cfg`` into a message with its path."""
    try:
        yield
    except TypeError as error:
        match = re.search(r"unexpected keyword argument '(\w+)'", str(error))
        found = scoped_sections({key: cfg[key] for key in SETTINGS if key in cfg})
        paths = [
            joined(path, match[1]) for path, section, _ in found if match and match[1] in section
        ]
        if not (match and paths):
            raise
        places = [joined(path, key) for path, (_, keys) in _accepted(cfg).items() for key in keys]
        given = [path for path in paths if path in overrides_of(cfg) or path not in places]
        _refuse((given or paths)[0], _nearest(match[1], sorted(set(places) - set(paths))))


def _is_idle(key: str, cfg: Config, files: list[ConfigFile], looks_like_setting: bool) -> bool:
    """Whether a top-level key that the runner does not read is more than a file's own variable."""
    if any(path.partition(".")[0] == key for path in overrides_of(cfg)):
        return True
    if files and files[0].inherits and key in files[0].assigned:
        return key not in files[0].mentioned
    return looks_like_setting and not any(key in file.mentioned for file in files)


def _accepted(cfg: Config) -> dict[str, tuple[dict[str, Any], set[str]]]:
    """Return, by path, each section whose keys are known, with those keys."""
    found = {}
    for top in (key for key in SETTINGS if cfg.get(key)):
        registries = _REGISTRIES.get(top.rpartition("_")[2], ())
        for path, section, scope in scoped_sections(cfg[top], top, cfg.get("default_scope") or ""):
            ends = (keys for end, keys in _PLAIN_SECTIONS.items() if path.endswith(end))
            keys = set(next(ends, "").split())
            kinds = (registered(root, section.get("type"), scope) for root in registries)
            if inspect.isclass(kind := next(filter(None, kinds), None)):
                keys |= _arguments(kind)
            if keys:
                found[path] = section, keys
    return found


def _arguments(kind: type) -> set[str]:
    """A class that hands its ``**kwargs`` to another than its parent names it ``options_of``."""
    names = _arguments(kind.options_of) if hasattr(kind, "options_of") else set()
    for owner in (owner for owner in kind.__mro__[:-1] if "__init__" in vars(owner)):
        _, *parameters = inspect.signature(vars(owner)["__init__"]).parameters.values()
        names |= {p.name for p in parameters if p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL)}
        if not any(p.kind == p.VAR_KEYWORD for p in parameters):
            break
    return names


def _nearest(key: str, places: Collection[str]) -> list[str]:
    names = get_close_matches(key, {place.rpartition(".")[2] for place in places}, 1, 0.5)
    return [place for place in places if place.rpartition(".")[2] in names]


def _refuse(path: str, nearest: list[str]) -> None:
    advice = f" Did you mean {' or '.join(nearest[:4])}?" if nearest else ""
    raise ValueError(
        f"{path} is no option of this config, so it would do nothing.{advice}"
    ) from None
