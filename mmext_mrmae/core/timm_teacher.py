"""DINO and other ViT teachers, through timm."""

from collections.abc import Mapping, Sequence
from typing import Any

import timm
import torch
from timm.models.vision_transformer import VisionTransformer
from torch import Tensor

from mmext.checkpoints import find_checkpoint
from mmext.hub import downloading
from mmext_mrmae.core.teacher import Teacher, class_attention


class TimmTeacher(Teacher):
    """A timm ``VisionTransformer`` with a class token.

    Args:
        name: The timm name with its tag. The tag fixes the activation and the input
            normalisation, also when ``checkpoint`` is given.
        checkpoint: A local file with the weights, instead of the download.
        input_size: See ``Teacher``.
        model_kwargs: Further arguments of ``timm.create_model``.
    """

    def __init__(
        self,
        name: str = "vit_base_patch16_224.dino",
        checkpoint: str | None = None,
        input_size: int | Sequence[int] | None = None,
        model_kwargs: Mapping[str, Any] | None = None,
    ) -> None:
        vit = _load_vit(name, checkpoint, model_kwargs or {})
        super().__init__(
            width=vit.embed_dim,
            patch_size=vit.patch_embed.patch_size[0],
            mean=vit.pretrained_cfg["mean"],
            std=vit.pretrained_cfg["std"],
            input_size=input_size,
        )
        self.vit = vit

    def encode(self, images: Tensor) -> tuple[Tensor, Tensor]:
        attention = self.vit.blocks[-1].attn
        seen: list[Tensor] = []
        with attention.qkv.register_forward_hook(lambda _, __, output: seen.append(output)):
            tokens = self.vit.forward_features(images)
        queries, keys, _ = seen[0].unflatten(-1, (3, attention.num_heads, -1)).unbind(2)
        row = class_attention(attention.q_norm(queries[:, 0]), attention.k_norm(keys))
        first_patch = self.vit.num_prefix_tokens  # after the class token and any registers
        return tokens[:, first_patch:], row[:, first_patch:]


def _load_vit(
    name: str, checkpoint: str | None, model_kwargs: Mapping[str, Any]
) -> VisionTransformer:
    family = name.partition(".")[0]
    known = timm.list_pretrained(f"{family}.*")
    if name not in known:
        # Without a tag timm picks one, and a local file would get that tag's normalisation.
        advice = f"Give one of {known}." if known else "timm.list_pretrained() has the names."
        raise ValueError(f"Unknown timm teacher '{name}'. {advice}")
    unsuitable = ValueError(f"The teacher must be a plain ViT with a class token; {name} is not.")
    if not family.startswith(("vit_", "deit", "flexivit_")):
        raise unsuitable

    options: dict[str, Any] = dict(num_classes=0, dynamic_img_size=True)
    # timm lists some CLIP weights under a GELU architecture, with only a note to say so.
    if "QuickGELU" in str(timm.get_pretrained_cfg(name).notes) and "quickgelu" not in family:
        options["act_layer"] = "quick_gelu"
    if checkpoint:
        path = find_checkpoint(checkpoint)
        options["pretrained_cfg_overlay"] = dict(file=str(path), custom_load=path.suffix == ".npz")
    # The choice of teacher must not reseed the student.
    with torch.random.fork_rng(devices=[]), downloading(name, "the teacher's checkpoint"):
        vit = timm.create_model(name, pretrained=True, **{**options, **model_kwargs})
    if not (
        isinstance(vit, VisionTransformer)
        and vit.has_class_token
        and hasattr(getattr(vit.blocks[-1], "attn", None), "qkv")
    ):
        raise unsuitable
    if isinstance(vit.norm, torch.nn.Identity):  # such models normalise after pooling instead
        vit.norm = vit.fc_norm
    return vit
