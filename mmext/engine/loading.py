"""Loading a checkpoint into a runner's model, strictly."""

from typing import Any

from mmengine.model import BaseTTAModel, is_model_wrapper
from mmengine.runner import CheckpointLoader, Runner
from torch import Tensor

from mmext.messages import name_some
from mmext.weights import find_checkpoint, load_weights, read_weights, weights_of


def bare_model(runner: Runner) -> Any:
    """Return the model inside any DDP or test-time augmentation wrapper."""
    model = runner.model
    while is_model_wrapper(model) or isinstance(model, BaseTTAModel):
        model = model.module
    return model


def load_strictly(runner: Runner, filename: str, new_heads: bool = False) -> dict[str, Any]:
    """Load a checkpoint that must match the model, where mmengine would only warn.

    A model with an ``adapt_checkpoint(state) -> state`` method first translates foreign keys.

    Args:
        new_heads: Only the backbone must match. Other tensors that do not fit stay as they are.
    """
    if "://" not in str(filename):
        filename = str(find_checkpoint(filename))
    if filename.endswith(".safetensors"):
        checkpoint = {"state_dict": read_weights(filename)}
    else:
        checkpoint = CheckpointLoader.load_checkpoint(filename, "cpu")
    runner.call_hook("after_load_checkpoint", checkpoint=checkpoint)
    model = bare_model(runner)
    state = weights_of(checkpoint, filename)
    if hasattr(model, "adapt_checkpoint"):
        state = model.adapt_checkpoint(state)
    if new_heads and any(key.startswith("backbone.") for key in state):
        state = _with_new_heads(runner, state)
    load_weights(model, state, filename)
    runner._has_loaded = True
    runner.logger.info(f"Loaded {len(state)} tensors from {filename}")
    return checkpoint


def _with_new_heads(runner: Runner, state: dict[str, Tensor]) -> dict[str, Tensor]:
    own = bare_model(runner).state_dict()
    usable = {
        key: value
        for key, value in state.items()
        if key.startswith("backbone.") or (key in own and own[key].shape == value.shape)
    }
    new = {k: v for k, v in own.items() if k not in usable and not k.startswith("backbone.")}
    if unused := [key for key in state if key not in usable]:
        runner.logger.info(f"Not used from the checkpoint: {name_some(unused)}")
    if new:
        runner.logger.info(f"Newly initialised: {name_some(new)}")
    return {**usable, **new}
