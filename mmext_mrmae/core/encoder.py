"""The ConvMAE encoder: two conv stages, then a transformer."""

import math
import re
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from mmext.backbones.base import Backbone
from mmext.io.weights import WeightMismatchError
from mmext_mrmae.core.arch import Arch, Grid, get_arch
from mmext_mrmae.core.layers import (
    CONV_MARGIN,
    ConvBlock,
    PatchEmbed,
    TransformerBlock,
    init_linears,
)
from mmext_mrmae.core.layout import Layout
from mmext_mrmae.core.masking import Mask, take_cells, take_patches
from mmext_mrmae.core.position import resample, sincos_table


class ConvViT(Backbone):
    """The ConvMAE encoder, or a plain ViT if ``arch`` has a single stage.

    Args:
        arch: A name in ``ARCHS`` or a dict of ``Arch``'s fields.
        img_size: Side, or (height, width), that the position table is stored for. Other input
            sizes work too: the table is resized on the fly.
        out_indices: Stages to return, from 0; negative ones count from the end. Default: all.
        frozen_stages: How many stages, from the first, do not train.
        drop_path_rate: Stochastic depth of the last block. It rises linearly from 0.
        with_cp: Recompute each block in the backward pass, to save memory.

    Attributes:
        cls_token: Only after loading a file that has one. It is a constant that goes ahead of the
            patch tokens and is left out of the outputs.
    """

    cls_token: Tensor | None

    def __init__(
        self,
        arch: str | Mapping[str, Any] | Arch = "base",
        img_size: int | Sequence[int] = 224,
        out_indices: int | Sequence[int] | None = None,
        frozen_stages: int = 0,
        drop_path_rate: float = 0.0,
        with_cp: bool = False,
    ) -> None:
        super().__init__()
        self.arch = arch = get_arch(arch)
        self.grid = arch.grid((img_size, img_size) if isinstance(img_size, int) else img_size)
        stages = len(arch.widths)
        if out_indices is None:
            out_indices = range(stages)
        self.out_indices = (out_indices,) if isinstance(out_indices, int) else tuple(out_indices)
        if not self.out_indices or not all(-stages <= i < stages for i in self.out_indices):
            raise ValueError(f"out_indices must name stages 0 to {stages - 1}; got {out_indices}.")
        self.channels = tuple(arch.widths[i] for i in self.out_indices)
        self.strides = tuple(math.prod(arch.strides[: i % stages + 1]) for i in self.out_indices)
        if frozen_stages > stages:
            raise ValueError(f"frozen_stages is {frozen_stages}, but there are {stages} stages.")
        if not 0 <= drop_path_rate < 1:
            raise ValueError(f"drop_path_rate must be in [0, 1); got {drop_path_rate}.")
        self.frozen_stages = max(frozen_stages, 0)  # OpenMMLab configs write -1 for none
        self.with_cp = with_cp

        last_block = max(sum(arch.depths) - 1, 1)
        rates = (drop_path_rate * i / last_block for i in range(last_block + 1))
        inputs = (3, *arch.widths)
        for i, width in enumerate(arch.widths[:-1]):
            blocks = [
                ConvBlock(width, arch.mlp_ratios[i], next(rates)) for _ in range(arch.depths[i])
            ]
            self.add_module(f"patch_embed{i + 1}", PatchEmbed(inputs[i], width, arch.strides[i]))
            self.add_module(f"blocks{i + 1}", nn.ModuleList(blocks))
        width, plain = arch.widths[-1], stages == 1
        self.patch_embed3 = PatchEmbed(inputs[-2], width, arch.strides[-1], plain)
        self.patch_embed4 = nn.Identity() if plain else nn.Linear(width, width)
        self.pos_embed = nn.Parameter(sincos_table(self.grid, width))
        self.blocks3 = nn.ModuleList(
            TransformerBlock(width, arch.num_heads, arch.mlp_ratios[-1], next(rates))
            for _ in range(arch.depths[-1])
        )
        self.register_buffer("layout", Layout(arch.num_heads, self.grid).to_tensor())
        self.register_buffer("cls_token", None)

        init_linears(self)
        nn.init.xavier_uniform_(self.patch_embed3.proj.weight.data.flatten(1))
        for module in self._frozen_modules():
            module.requires_grad_(False)
        self.pos_embed.requires_grad_(self.frozen_stages < stages)
        self.train()

    def forward(self, images: Tensor) -> tuple[Tensor, ...]:
        """Return the chosen stages' (N, C, H, W) outputs for normalised RGB images."""
        grid = self.arch.grid(images.shape[2:])
        x, outputs = self._conv_stages(images.permute(0, 2, 3, 1))
        x = self._embed_tokens(x).flatten(1, 2) + resample(self.pos_embed, self.grid, grid)
        outputs.append(self._last_stage(x, grid))
        return tuple(outputs[i].permute(0, 3, 1, 2).contiguous() for i in self.out_indices)

    def forward_visible(
        self, images: Tensor, mask: Mask, layers: Sequence[int], masked_conv: bool = True
    ) -> tuple[list[Tensor], Tensor]:
        """Encode the visible patches alone.

        Args:
            layers: The transformer blocks whose outputs are summed.
            masked_conv: If false, the conv stages see the whole image, hidden patches too.

        Returns:
            Each conv stage's (N, K, side, side, C) output, and the (N, K, C) sum of ``layers``.
        """
        if masked_conv:
            patches = take_patches(images, mask.visible, self.arch.stride)
            x, outputs = self._conv_stages(patches, mask)
        else:
            x, outputs = self._conv_stages(images.permute(0, 2, 3, 1))
            x, *outputs = (
                take_cells(maps, mask.cells(maps.shape[1] // mask.grid[0]))
                for maps in (x, *outputs)
            )
        positions = take_cells(resample(self.pos_embed, self.grid, mask.grid), mask.visible)
        x = self._embed_tokens(x).flatten(1, 3) + positions
        return outputs, self._transformer(x, layers)

    def get_layer_depth(self, param_name: str, prefix: str = "") -> tuple[int, int]:
        """Return a parameter's layer for layer-wise lr decay, and the number of layers.

        Everything before the transformer blocks is layer 0; what is outside ``prefix`` is last.
        """
        count = len(self.blocks3) + 2
        if not param_name.startswith(prefix):
            return count - 1, count
        block = re.match(r"blocks3\.(\d+)\.", param_name.removeprefix(prefix))
        return (int(block[1]) + 1 if block else 0), count

    def train(self, mode: bool = True) -> "ConvViT":
        """Frozen stages stay in eval mode, so that drop path leaves them alone."""
        super().train(mode)
        for module in self._frozen_modules():
            module.eval()
        return self

    def _conv_stage_modules(self) -> list[tuple[Any, ...]]:
        numbers = range(1, len(self.arch.widths))
        return [(getattr(self, f"patch_embed{i}"), getattr(self, f"blocks{i}")) for i in numbers]

    def _frozen_modules(self) -> list[nn.Module]:
        last = self.patch_embed3, self.patch_embed4, self.blocks3
        stages = [*self._conv_stage_modules(), last]
        return [module for stage in stages[: self.frozen_stages] for module in stage]

    def _conv_stages(self, x: Tensor, mask: Mask | None = None) -> tuple[Tensor, list[Tensor]]:
        outputs = []
        for embed, blocks in self._conv_stage_modules():
            x = embed(x)
            around = None if mask is None else mask.surroundings(x.shape[2], CONV_MARGIN)
            for block in blocks:
                x = self._run(block, x, around)
            outputs.append(x)
        return x, outputs

    def _embed_tokens(self, x: Tensor) -> Tensor:
        return self.patch_embed4(self.patch_embed3(x))

    def _last_stage(self, x: Tensor, grid: Grid) -> Tensor:
        """Map the (N, L, C) tokens of a whole image to (N, rows, columns, C)."""
        return self._transformer(x, [len(self.blocks3) - 1]).unflatten(1, grid)

    def _transformer(self, x: Tensor, layers: Sequence[int]) -> Tensor:
        """Return the sum of the outputs of ``layers``, for the tokens of ``x``."""
        count = x.shape[1]
        if self.cls_token is not None:
            x = torch.cat([self.cls_token.expand(len(x), 1, -1), x], dim=1)
        fused = []
        for i, block in enumerate(self.blocks3):
            x = self._run(block, x)
            if i in layers:
                fused.append(x)
        total = sum(fused[1:], fused[0])
        return total if total.shape[1] == count else total[:, 1:]

    def _run(self, block: nn.Module, *args: object) -> Tensor:
        if self.with_cp and torch.is_grad_enabled():
            return checkpoint(block, *args, use_reentrant=False)
        return block(*args)

    def _load_from_state_dict(
        self, state_dict: dict[str, Tensor], prefix: str, *args: Any, **kwargs: Any
    ) -> None:
        """Check the head count, which no shape shows, and fit the position table to our grid."""
        if prefix + "layout" in state_dict and prefix + "pos_embed" in state_dict:
            saved = Layout.from_tensor(state_dict[prefix + "layout"])
            if saved.num_heads != self.arch.num_heads:
                raise WeightMismatchError(
                    f"The weights are for {saved.num_heads} attention heads, but the backbone "
                    f"has {self.arch.num_heads}."
                )
            table = state_dict[prefix + "pos_embed"]
            state_dict[prefix + "pos_embed"] = resample(table, saved.grid, self.grid)
            state_dict[prefix + "layout"] = Layout(saved.num_heads, self.grid).to_tensor()
            has_token = prefix + "cls_token" in state_dict
            self.cls_token = torch.zeros_like(self.pos_embed[:, :1]) if has_token else None
        super()._load_from_state_dict(state_dict, prefix, *args, **kwargs)
