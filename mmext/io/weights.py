"""Loading weights without silent gaps."""

import re
from collections import Counter
from collections.abc import Collection, Mapping
from typing import Any

from torch import Tensor, nn

from mmext.io.checkpoints import StrPath, meta_of, read_checkpoint
from mmext.messages import name_some

# Where trainers put the weights. Of DINO's two networks, the teacher is the one to use.
_ENTRIES = ("state_dict", "model", "model_state_dict", "model_state", "teacher", "net", "module")
# What torch.compile, FSDP and activation checkpointing add to keys, at any depth.
_INNER_WRAPPERS = re.compile(r"\b_(orig_mod|fsdp_wrapped_module|checkpoint_wrapped_module)\.")
# Of two copies of a network in MoCo's and in DINO's kind of file, the one that is published.
_PUBLISHED_COPIES = ("encoder_q.", "base_encoder.", "teacher.")


class WeightMismatchError(ValueError):
    """A checkpoint does not fit the model that it is loaded into."""


def read_weights(path: StrPath) -> dict[str, Tensor]:
    """Read the tensors of a safetensors file, a ``torch.save`` file or a work directory."""
    return weights_of(read_checkpoint(path), path)


def weights_of(checkpoint: Any, source: StrPath) -> dict[str, Tensor]:
    """Take the state dict out of a loaded checkpoint, without the prefixes that wrappers add."""
    state = checkpoint.get(weights_entry(checkpoint, source), checkpoint)
    state = {_INNER_WRAPPERS.sub("", key): value for key, value in state.items()}
    # DDP and averaged models add the first, and Lightning modules usually the second.
    outer = ("module.",) if "cfg" in meta_of(checkpoint) else ("module.", "model.")
    state.pop("n_averaged", None)
    while prefix := next((p for p in outer if state and all(k.startswith(p) for k in state)), ""):
        state = under_prefix(state, prefix)
    return state


def weights_entry(checkpoint: Any, source: StrPath) -> str | None:
    """Return the entry of a checkpoint that holds its weights, or None if it is a state dict."""
    entries = checkpoint if isinstance(checkpoint, Mapping) else {}
    found = [name for name, value in entries.items() if _is_state(value)]
    if usual := [name for name in _ENTRIES if name in found]:
        return usual[0]
    if len(found) == 1:
        return found[0]
    if _is_state(checkpoint):
        return None
    held = name_some([*map(str, found or entries)]) or f"a {type(checkpoint).__name__}"
    raise ValueError(
        f"{source} holds {'several state dicts' if found else 'no state dict'}, but {held}. "
        "Save the weights that you want alone, or under 'state_dict'."
    )


def _is_state(value: Any) -> bool:
    return (
        isinstance(value, Mapping)
        and len(value) > 0
        and all(isinstance(k, str) and isinstance(v, Tensor) for k, v in value.items())
    )


def network_in(
    state: Mapping[str, Tensor], firsts: Collection[str], source: StrPath
) -> dict[str, Tensor]:
    """Return the outermost part of ``state`` that has one of the keys ``firsts``, or all of it.

    Raises:
        ValueError: If several parts have, and none of them is the usual one to take.
    """
    prefixes = {
        key.removesuffix(first)
        for key in state
        for first in firsts
        if f".{key}".endswith(f".{first}")
    }
    outermost = sorted(
        p for p in prefixes if not any(p != other and p.startswith(other) for other in prefixes)
    )
    usual = [p for p in outermost if any(f".{name}" in f".{p}" for name in _PUBLISHED_COPIES)]
    if len(chosen := usual or outermost) > 1:
        raise ValueError(
            f"{source} holds several networks, under {name_some(chosen, 4)} "
            "Save the one that you want alone."
        )
    return under_prefix(state, next(iter(chosen), ""))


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
