"""The averaged model of ``EMAHook``, started from the right weights.

The hook copies the model before any weights are loaded, reads only checkpoints with its own keys,
and expects buffers to keep their size. So the runner does those parts for it.
"""

from collections.abc import Mapping
from typing import Any

from mmengine.hooks import EMAHook
from mmengine.runner import Runner
from torch import Tensor

from mmext.io.weights import load_weights, under_prefix


def call_other_hooks(runner: Runner, name: str, **kwargs: Any) -> None:
    for hook in runner.hooks:
        if not isinstance(hook, EMAHook):
            getattr(hook, name)(runner, **kwargs)


def start_averages(runner: Runner, again: bool = False) -> None:
    """Start each hook's average from the model as it is now, unless it has one."""
    for hook in (hook for hook in runner.hooks if isinstance(hook, EMAHook)):
        if hasattr(hook, "ema_model") and not again:
            continue
        hook.before_run(runner)
        average = hook.ema_model
        for name, part in hook.src_model.named_children():
            if not [*part.parameters()]:  # nothing to average, and a memory resizes its buffers
                setattr(average.module, name, part)
                for key in under_prefix(average.avg_parameters, f"{name}."):
                    del average.avg_parameters[f"{name}.{key}"]


def trained_weights(checkpoint: Mapping[str, Any]) -> dict[str, Tensor]:
    """The hook saves the average as ``state_dict``, and what training goes on from beside it."""
    return {
        **checkpoint["state_dict"],
        **under_prefix(checkpoint.get("ema_state_dict", {}), "module."),
    }


def resume_averages(runner: Runner, checkpoint: Mapping[str, Any], source: str) -> None:
    start_averages(runner, again=True)
    for hook in (hook for hook in runner.hooks if isinstance(hook, EMAHook)):
        load_weights(hook.ema_model.module, checkpoint["state_dict"], source)
        hook.ema_model.steps.copy_(checkpoint["ema_state_dict"]["steps"])
