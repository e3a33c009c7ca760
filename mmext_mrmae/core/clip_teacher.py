"""CLIP teachers, through open_clip."""

import logging
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from mmext.backbones.clip import tag_settings
from mmext.compat import run_clip_block
from mmext.io.hub import downloading
from mmext.io.weights import load_weights, network_in, read_weights, under_prefix
from mmext_mrmae.core.position import resample
from mmext_mrmae.core.teacher import Teacher, class_attention


class ClipTeacher(Teacher):
    """The image tower of an open_clip ViT.

    Args:
        name: The open_clip architecture.
        pretrained: The open_clip tag of the weights. It fixes the activation and the input
            normalisation, also when ``checkpoint`` is given. None is for a CLIP of your own.
        checkpoint: A path or URL with the weights, instead of the download.
        projected: Apply CLIP's output projection to the tokens, as MILAN does.
        input_size: See ``Teacher``.
        model_kwargs: Further arguments of ``open_clip.create_model``.
    """

    def __init__(
        self,
        name: str = "ViT-B-16",
        pretrained: str | None = "openai",
        checkpoint: str | None = None,
        projected: bool = False,
        input_size: int | Sequence[int] | None = None,
        model_kwargs: Mapping[str, Any] | None = None,
    ) -> None:
        visual = _load_image_tower(name, pretrained, checkpoint, model_kwargs or {})
        super().__init__(
            width=visual.proj.shape[1 if projected else 0],
            patch_size=visual.patch_size[0],
            mean=visual.preprocess_cfg["mean"],
            std=visual.preprocess_cfg["std"],
            input_size=input_size,
        )
        self.visual = visual
        self.projected = projected

    def encode(self, images: Tensor) -> tuple[Tensor, Tensor]:
        # The tower's own forward takes one input size only, and returns no attention.
        visual = self.visual
        x = visual.conv1(images)
        table = visual.positional_embedding[None]
        positions = resample(table[:, 1:], tuple(visual.grid_size), tuple(x.shape[2:]))
        class_token = (visual.class_embedding + table[:, :1]).expand(len(x), -1, -1)
        x = visual.ln_pre(torch.cat([class_token, x.flatten(2).transpose(1, 2) + positions], 1))
        *blocks, last = visual.transformer.resblocks
        for block in blocks:
            x = self._run(block, x)

        normed, heads = last.ln_1(x), (last.attn.num_heads, -1)
        weights, biases = last.attn.in_proj_weight.chunk(3), last.attn.in_proj_bias.chunk(3)
        query = F.linear(normed[:, 0], weights[0], biases[0]).unflatten(-1, heads)
        keys = F.linear(normed, weights[1], biases[1]).unflatten(-1, heads)

        tokens = visual.ln_post(self._run(last, x))[:, 1:]
        if self.projected:
            tokens = tokens @ visual.proj
        return tokens, class_attention(query, keys)[:, 1:]

    def compiled_regions(self) -> list[tuple[nn.Module, str]]:
        return [(self, "_run")]

    def _run(self, block: nn.Module, x: Tensor) -> Tensor:
        return run_clip_block(block, x)


def _load_image_tower(
    name: str, pretrained: str | None, checkpoint: str | None, model_kwargs: Mapping[str, Any]
) -> Any:
    import open_clip
    from open_clip.model import resize_pos_embed
    from open_clip.transformer import ResidualAttentionBlock, VisionTransformer

    if open_clip.get_model_config(name) is None:
        raise ValueError(f"Unknown CLIP teacher '{name}'. open_clip.list_models() has the names.")
    if pretrained is None and checkpoint is None:
        raise ValueError("A CLIP teacher needs weights: set pretrained or checkpoint.")
    tag = {} if pretrained is None else tag_settings(name, pretrained)
    # open_clip only warns about a wrong activation, and knows nothing about a local file.
    options = dict(
        force_quick_gelu=tag.get("quick_gelu", False),
        force_preprocess_cfg={key: tag[key] for key in ("mean", "std") if key in tag},
    )
    state = (
        network_in(read_weights(checkpoint), ("class_embedding",), checkpoint) if checkpoint else {}
    )
    with ExitStack() as stack:
        # The choice of teacher must not reseed the student.
        stack.enter_context(torch.random.fork_rng(devices=[]))
        stack.enter_context(downloading(name, "the teacher's checkpoint"))
        if checkpoint:  # open_clip would warn that the weights are random
            stack.callback(logging.disable, logging.root.manager.disable)
            logging.disable(logging.WARNING)
        weights = None if checkpoint else pretrained
        model = open_clip.create_model(name, weights, **{**options, **model_kwargs})
    visual = model.visual
    if not (
        isinstance(visual, VisionTransformer)
        and visual.attn_pool is None
        and visual.pool_type == "tok"
        and type(visual.transformer.resblocks[-1]) is ResidualAttentionBlock
    ):
        raise ValueError(f"The teacher must be a plain ViT read at its class token; {name} is not.")
    if checkpoint:
        state = {f"visual.{key}": value for key, value in state.items()}
        resize_pos_embed(state, model)
        load_weights(visual, under_prefix(state, "visual."), checkpoint)
    return visual
