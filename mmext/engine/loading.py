"""Loading a checkpoint into a runner's model, strictly."""

from typing import Any

from mmengine.logging import HistoryBuffer
from mmengine.model import BaseTTAModel, is_model_wrapper
from mmengine.runner import CheckpointLoader, Runner
from torch import Tensor

from mmext.io.checkpoints import find_checkpoint, read_checkpoint
from mmext.io.hub import local_copy
from mmext.io.weights import adapted, load_weights, weights_of
from mmext.messages import name_some


def bare_model(runner: Runner) -> Any:
    """Return the model inside any DDP or test-time augmentation wrapper."""
    model = runner.model
    while is_model_wrapper(model) or isinstance(model, BaseTTAModel):
        model = model.module
    return model


def load_strictly(runner: Runner, filename: str, new_heads: bool = False) -> dict[str, Any]:
    """Load a checkpoint that must match the model, where mmengine would only warn.

    Args:
        new_heads: Only the backbone must match. Other tensors that do not fit stay as they are.
    """
    checkpoint = _read(str(filename), runner.cfg.get("trust_checkpoint", False))
    runner.call_hook("after_load_checkpoint", checkpoint=checkpoint)
    model = bare_model(runner)
    state = adapted(model, weights_of(checkpoint, filename))
    if new_heads and any(key.startswith("backbone.") for key in state):
        state = _with_new_heads(runner, state)
    load_weights(model, state, filename)
    runner._has_loaded = True
    runner.logger.info(f"Loaded {len(state)} tensors from {filename}")
    return checkpoint


def _read(source: str, trusted: bool) -> Any:
    if trusted and not source.endswith(".safetensors"):
        path = source if "://" in source else str(find_checkpoint(source))
        return CheckpointLoader.load_checkpoint(path, "cpu")
    checkpoint = read_checkpoint(local_copy(source))
    if isinstance(checkpoint, dict) and "message_hub" in checkpoint:
        checkpoint["meta"].pop("config", None)  # mmengine would execute it on resume
        logs = checkpoint["message_hub"]["log_scalars"]
        logs.update({name: HistoryBuffer(*history.arguments) for name, history in logs.items()})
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
