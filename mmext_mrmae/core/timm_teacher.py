"""DINO and other ViT teachers, through timm."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from mmext.backbones.vit import create_vit
from mmext_mrmae.core.teacher import Teacher, class_attention


class TimmTeacher(Teacher):
    """A timm ``VisionTransformer`` with a class token.

    Args:
        name: The timm name with its tag. The tag fixes the activation and the input
            normalisation, also when ``checkpoint`` is given.
        checkpoint: A path or URL with the weights, instead of the download.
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
        weights = str(checkpoint) if checkpoint else True
        with torch.random.fork_rng(devices=[]):  # the choice of teacher must not reseed the student
            vit = create_vit(name, weights, "the teacher's checkpoint", **(model_kwargs or {}))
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

    def compiled_regions(self) -> list[tuple[nn.Module, str]]:
        """Compiled, the last block would overlook the hook that ``encode`` puts on it."""
        return [(block, "forward") for block in self.vit.blocks[:-1]]
