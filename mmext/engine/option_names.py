"""The top-level options, and slips among them that show before torch is imported."""

from collections.abc import Iterable, Mapping
from difflib import get_close_matches
from typing import Any, NoReturn

from mmext.config.sections import leaves

_RUNNER_SETTINGS = """accelerate activation_checkpointing auto_scale_lr compile custom_hooks
    custom_imports data_preprocessor default_hooks default_scope efficient_conv_bn_eval env_cfg
    experiment_name find_unused_parameters launcher linked load_from log_level log_processor
    mixed_precision model model_wrapper_cfg optim_wrapper param_scheduler randomness resume
    resume_from runner_type sync_bn test_cfg test_dataloader test_evaluator train_cfg
    train_dataloader trust_checkpoint tta_model tta_pipeline val_cfg val_dataloader val_evaluator
    visualizer work_dir"""
RUNNER_SETTINGS = _RUNNER_SETTINGS.split()


def check_for_slips(values: Mapping[str, Any], paths: Iterable[str]) -> None:
    """Refuse an override whose first key is misspelt, or belongs inside a section.

    ``check_options`` finds these too, and all others, but it has to import the toolboxes.

    Args:
        values: The config without the overrides.
    """
    settings = [*RUNNER_SETTINGS, *values.get("linked", ())]
    for key in (path.partition(".")[0] for path in paths):
        if key in values or key in settings or key.startswith("_"):
            continue
        places = (place for place, _ in leaves({k: values[k] for k in settings if k in values}))
        namesakes = [place for place in places if place.endswith(f".{key}")]
        if nearest := get_close_matches(key, settings, 1, 0.8) or namesakes:
            refuse_option(key, nearest)


def refuse_option(path: str, nearest: list[str]) -> NoReturn:
    advice = f" Did you mean {' or '.join(nearest[:4])}?" if nearest else ""
    raise ValueError(
        f"{path} is no option of this config, so it would do nothing.{advice}"
    ) from None
