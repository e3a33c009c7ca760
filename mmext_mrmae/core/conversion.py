"""The ConvMAE authors' files, for ``mmext convert``."""

import re
from pathlib import Path
from typing import Any

from torch import Tensor

from mmext.io.conversion import Conversion, check_dropped
from mmext.io.weights import likely_prefix, under_prefix
from mmext_mrmae.core import checkpoint

# What only the authors' pre-training loss uses.
_PRETEXT = ("decoder_", "mask_token", "norm.", "stage1_output_", "stage2_output_")


def from_foreign(
    state: dict[str, Tensor], source: Path, num_heads: int | None = None, **_: Any
) -> Conversion | None:
    if not any("blocks3.0." in key for key in state):
        return None
    backbone = checkpoint.backbone_in(state, source, None, num_heads)
    arch = checkpoint.build_backbone(backbone, source).arch
    prefix = likely_prefix(backbone, state) or ""
    result = {f"backbone.{key}": value for key, value in backbone.items()}
    rest = {
        k.removeprefix(prefix): v
        for k, v in state.items()
        if k.removeprefix(prefix) not in backbone
    }
    is_classifier = bool(under_prefix(rest, "head."))
    dropped = [key for key in rest if key.startswith(_PRETEXT)]
    if is_classifier and not under_prefix(rest, "fc_norm."):  # then `norm` feeds the head
        check_dropped([key for key in dropped if key.startswith("norm.")], (), source)
    # Another task's head keeps its names: the backbone loads without it.
    for key in (key for key in rest if key not in dropped):
        result[re.sub(r"^head\.", "head.fc.", re.sub(r"^(?=fc_norm\.)", "neck.", key))] = rest[key]
    notes = [checkpoint.CLASS_TOKEN_NOTE] if "cls_token" in backbone else []
    if num_heads is None:
        notes.append(f"The file records no head count; {arch.num_heads} is assumed (--num-heads).")
    return Conversion("ConvMAE", result, vars(arch), dropped, notes)


def strip(own: Conversion) -> None:
    if under_prefix(own.state, "task."):
        own.notes.append("Teachers are not stored: reconstruct loads them by name or file name.")
