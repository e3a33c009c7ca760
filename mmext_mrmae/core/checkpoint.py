"""Getting a backbone out of a checkpoint, ours or the ConvMAE authors'."""

import dataclasses
import math
from collections.abc import Mapping

from torch import Tensor

from mmext.io.checkpoints import StrPath
from mmext.io.weights import (
    WeightMismatchError,
    likely_prefix,
    load_weights,
    read_weights,
    under_prefix,
)
from mmext.messages import name_some
from mmext_mrmae.core.arch import ARCHS, Arch
from mmext_mrmae.core.encoder import ConvViT
from mmext_mrmae.core.layout import Layout

# The authors' files are flat: these belong to their pre-training or classification heads.
_HEAD_KEYS = (
    "decoder_",
    "fc_norm.",
    "head.",
    "mask_token",
    "norm.",
    "stage1_output_decode.",
    "stage2_output_decode.",
)
CLASS_TOKEN_NOTE = (
    "These weights have a class token, whose use the authors have not published. We assume MAE's: "
    "with its own position, if the table has one, it goes ahead of the patch tokens in the "
    "transformer stage, and is left out of pooling. It does not train, and detection and "
    "segmentation do without it."
)
_LANDMARKS = ("pos_embed", "patch_embed3.proj.weight", "blocks3.0.attn.qkv.weight")


def load_backbone(path: StrPath, num_heads: int | None = None) -> ConvViT:
    """Build the backbone that a checkpoint holds, in eval mode, with sizes read from the file.

    Args:
        path: A pre-training or classification checkpoint, or a run's work directory.
        num_heads: The authors' files do not record it. Default: one head per 64 channels, or
            16 for Huge.
    """
    return build_backbone(read_backbone(path, num_heads=num_heads), path, num_heads)


def build_backbone(
    state: Mapping[str, Tensor], path: StrPath, num_heads: int | None = None
) -> ConvViT:
    layout = Layout.from_tensor(state["layout"])
    if num_heads is not None:
        layout = dataclasses.replace(layout, num_heads=num_heads)
    try:
        arch = _infer_arch(state, layout.num_heads)
    except KeyError as error:
        raise WeightMismatchError(f"The backbone in {path} lacks {error}.") from None
    backbone = ConvViT(arch, img_size=[side * arch.stride for side in layout.grid])
    load_weights(backbone, state, path)
    return backbone.eval()


def read_backbone(
    path: StrPath, prefix: str | None = None, num_heads: int | None = None
) -> dict[str, Tensor]:
    """Read the state dict of a ``ConvViT`` from a checkpoint.

    Args:
        prefix: What the backbone's keys start with. Default: found from the keys.
        num_heads: The head count to assume if the file records none.
    """
    return backbone_in(read_weights(path), path, prefix, num_heads)


def backbone_in(
    everything: Mapping[str, Tensor], path: StrPath, prefix: str | None, num_heads: int | None
) -> dict[str, Tensor]:
    found = likely_prefix(_LANDMARKS, everything)
    if prefix is None:
        prefix = found or ""
    elif prefix and not prefix.endswith("."):
        prefix += "."
    state = under_prefix(everything, prefix)
    if missing := [key for key in _LANDMARKS if key not in state]:
        hint = "" if found in (None, prefix) else f" The likely prefix is '{found}'."
        raise WeightMismatchError(
            f"{path} has no ConvMAE backbone under the prefix '{prefix}': it lacks "
            f"{name_some(missing)}. Its keys are {name_some(everything, 4)}.{hint}"
        )
    state = {key: value for key, value in state.items() if not key.startswith(_HEAD_KEYS)}
    if "layout" not in state:
        positions = state["pos_embed"].shape[1]
        if "cls_token" in state and math.isqrt(positions - 1) ** 2 == positions - 1:
            first, state["pos_embed"] = state["pos_embed"].split([1, positions - 1], dim=1)
            state["cls_token"] = state["cls_token"] + first
        state["layout"] = _authors_layout(state["pos_embed"], num_heads, path).to_tensor()
    return state


def _authors_layout(pos_embed: Tensor, num_heads: int | None, path: StrPath) -> Layout:
    _, positions, width = pos_embed.shape
    side = math.isqrt(positions)
    if side * side != positions:
        raise WeightMismatchError(
            f"pos_embed in {path} has {positions} positions, which is no square grid."
        )
    huge = ARCHS["huge"]
    usual = huge.num_heads if width == huge.widths[-1] else max(width // 64, 1)
    return Layout(num_heads or usual, (side, side))


def _infer_arch(state: Mapping[str, Tensor], num_heads: int) -> Arch:
    stages = (1, 2, 3) if "patch_embed1.proj.weight" in state else (3,)
    embeds = [state[f"patch_embed{i}.proj.weight"] for i in stages]
    mlps = [state[f"blocks{i}.0.mlp.fc1.weight"] for i in stages]
    return Arch(
        widths=[len(weight) for weight in embeds],
        depths=[
            len({key.split(".")[1] for key in state if key.startswith(f"blocks{i}.")})
            for i in stages
        ],
        num_heads=num_heads,
        mlp_ratios=[weight.shape[0] / weight.shape[1] for weight in mlps],
        strides=[weight.shape[-1] for weight in embeds],
    )
