"""Loading weights without silent gaps."""

from collections import Counter
from collections.abc import Collection, Mapping
from typing import Any

from torch import Tensor, nn

from mmext.io.checkpoints import StrPath, read_checkpoint
from mmext.messages import name_some


class WeightMismatchError(ValueError):
    """A checkpoint does not fit the model that it is loaded into."""


def read_weights(path: StrPath) -> dict[str, Tensor]:
    """Read the tensors of a safetensors file, a ``torch.save`` file or a work directory."""
    return weights_of(read_checkpoint(path), path)


def weights_of(checkpoint: Any, source: StrPath) -> dict[str, Tensor]:
    """Take the state dict out of a loaded checkpoint, without DDP's ``module.`` prefix."""
    if isinstance(checkpoint, Mapping):
        state = checkpoint.get("state_dict", checkpoint.get("model", checkpoint))
        if isinstance(state, Mapping) and all(isinstance(v, Tensor) for v in state.values()):
            return {key.removeprefix("module."): value for key, value in state.items()}
    raise ValueError(f"{source} holds no state dict, at its top or under 'state_dict' or 'model'.")


def under_prefix(state: Mapping[str, Tensor], prefix: str) -> dict[str, Tensor]:
    """Keep the keys that start with ``prefix``, and remove it from them."""
    return {k.removeprefix(prefix): v for k, v in state.items() if k.startswith(prefix)}


def likely_prefix(wanted: Collection[str], found: Collection[str]) -> str | None:
    """Return the prefix that turns most ``wanted`` keys into ``found`` ones, if any does."""
    votes = Counter(
        key[:start]
        for key in found
        for start in (0, *(i + 1 for i, char in enumerate(key) if char == "."))
        if key[start:] in wanted
    )
    return votes.most_common(1)[0][0] if votes else None


def adapted(model: Any, state: dict[str, Tensor]) -> dict[str, Tensor]:
    """Translate foreign keys, if the model has an ``adapt_checkpoint(state) -> state`` method."""
    return model.adapt_checkpoint(state) if hasattr(model, "adapt_checkpoint") else state


def load_weights(module: nn.Module, state: Mapping[str, Tensor], source: StrPath) -> None:
    """Load ``state``, which must hold exactly the module's tensors.

    Raises:
        WeightMismatchError: Naming the keys that differ and, if one explains it, the prefix.
    """
    lines = [f"The weights in {source} do not match {type(module).__name__}."]
    try:
        # The module has the last word, because it may resize or factor a tensor while loading it.
        missing, unexpected = module.load_state_dict(state, strict=False)
    except RuntimeError as error:
        raise WeightMismatchError("\n".join(lines + str(error).splitlines()[1:9])) from None
    if missing:
        lines.append(f"Not in the file: {name_some(missing)}.")
    if unexpected:
        lines.append(f"Not in the model: {name_some(unexpected)}.")
    if prefix := likely_prefix(set(missing), unexpected):
        lines.append(f"The file's keys seem to carry the prefix '{prefix}'.")
    elif prefix := likely_prefix(set(unexpected), missing):
        lines.append(f"The file's keys seem to lack the prefix '{prefix}'.")
    if missing or unexpected:
        raise WeightMismatchError("\n".join(lines))


def init_training_free(model: Any) -> None:
    """Load the pre-trained weights of a model that needs no checkpoint, and refuse any other."""
    heads = [name for name, _ in model.named_parameters() if not name.startswith("backbone.")]
    if heads or not getattr(model.backbone, "pretrained", True):
        raise ValueError("This model would run on random weights: give it a checkpoint.")
    model.backbone.init_weights()
