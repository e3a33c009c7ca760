"""Loading a checkpoint into a runner's model, strictly."""

from typing import Any

from mmengine.runner import Runner
from torch import Tensor

from mmext.engine.averaging import (
    call_other_hooks,
    resume_averages,
    start_averages,
    trained_weights,
)
from mmext.engine.ranks import from_first_rank
from mmext.engine.wrapping import bare_model
from mmext.io.checkpoints import read_checkpoint, trusting
from mmext.io.weights import adapted, load_weights, weights_of
from mmext.messages import name_some


def read_for_all_ranks(source: str, cfg: Any) -> Any:
    """Read a checkpoint in the first process, which may be alone in having the file."""
    with trusting(cfg.get("trust_checkpoint", False)):
        return from_first_rank(lambda: read_checkpoint(source))


def load_strictly(runner: Runner, checkpoint: Any, source: str, new_heads: bool = False) -> None:
    """Load a checkpoint that must match the model, where mmengine would only warn.

    Args:
        new_heads: Only the backbone must match. Other tensors that do not fit stay as they are.
    """
    call_other_hooks(runner, "after_load_checkpoint", checkpoint=checkpoint)
    model = bare_model(runner)
    state = adapted(model, weights_of(checkpoint, source))
    if new_heads and any(key.startswith("backbone.") for key in state):
        state = _with_new_heads(runner, state)
    load_weights(model, state, source)
    start_averages(runner, again=True)
    runner.logger.info(f"Loaded {len(state)} tensors from {source}")


def load_to_resume(runner: Runner, checkpoint: dict[str, Any], source: str) -> None:
    call_other_hooks(runner, "after_load_checkpoint", checkpoint=checkpoint)
    load_weights(bare_model(runner), trained_weights(checkpoint), source)
    resume_averages(runner, checkpoint, source)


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
