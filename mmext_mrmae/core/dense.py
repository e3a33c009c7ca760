"""The encoder for dense prediction: detection and segmentation."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from mmext import kernels
from mmext.compat import product_dtype
from mmext_mrmae.core.arch import Arch, Grid
from mmext_mrmae.core.encoder import ConvViT
from mmext_mrmae.core.layers import Mlp
from mmext_mrmae.core.spatial import DecomposedBias, SpatialAttention, TableBias

NEW_PARAMETERS = ("position_bias.", ".gamma_")
"""Parts of the names of the parameters that pre-training does not have."""


@dataclass(frozen=True)
class Dense:
    """The settings of ``DenseConvViT``.

    Attributes:
        window_size: Side of the attention windows, in tokens. 0 makes all blocks global.
        global_blocks: The transformer blocks that have no windows.
        position_bias: ``table`` for one per block, ``shared`` for one table for all global blocks
            and one for all windowed ones, ``decomposed`` for ViTDet's, or None.
        layer_scale: Learn a scale per channel, from 1, on each transformer branch.
        train_pos_embed: Whether the absolute position table trains.
        pos_embed_size: Side in pixels that this table is stored for. Default: ``img_size``.
        conv_eps: LayerNorm's epsilon in the conv blocks, which differs between the recipes.
        token_eps: The same in the transformer blocks.
    """

    window_size: int = 0
    global_blocks: Sequence[int] = ()
    position_bias: str | None = "table"
    layer_scale: bool = False
    train_pos_embed: bool = True
    pos_embed_size: int | None = None
    conv_eps: float = 1e-5
    token_eps: float = 1e-6

    def window_of(self, block: int) -> int:
        return 0 if block in self.global_blocks else self.window_size

    def bias_name(self, block: int) -> str:
        if self.position_bias == "shared":
            return "windowed" if self.window_of(block) else "global"
        return str(block)

    def build_biases(self, arch: Arch, grid: Grid) -> nn.ModuleDict:
        """Return the zero-initialised biases by ``bias_name``, for inputs of about ``grid``."""
        depth = arch.depths[-1]
        if self.position_bias not in (None, "table", "shared", "decomposed"):
            raise ValueError(
                f"position_bias is table, shared, decomposed or None; got {self.position_bias}."
            )
        if self.window_size < 0 or not set(self.global_blocks) <= set(range(depth)):
            raise ValueError(
                f"window_size must not be negative, and global_blocks must be from 0 to "
                f"{depth - 1}; got {self.window_size} and {self.global_blocks}."
            )
        biases = nn.ModuleDict()
        for block in range(depth if self.position_bias else 0):
            side = self.window_of(block)
            extent = (side, side) if side else grid
            biases[self.bias_name(block)] = (
                DecomposedBias(extent, arch.widths[-1] // arch.num_heads)
                if self.position_bias == "decomposed"
                else TableBias(extent, arch.num_heads)
            )
        return biases


class DenseConvViT(ConvViT):
    """``ConvViT`` with windows and position bias, for images of any size. It uses no class token.

    Args:
        img_size: Sets the reach of the global bias.
        dense: The fields of ``Dense``.
    """

    def __init__(
        self,
        arch: str | Mapping[str, Any] | Arch = "base",
        img_size: int | Sequence[int] = 224,
        *,
        dense: Mapping[str, Any],
        **options: Any,
    ) -> None:
        self.dense = Dense(**dense)
        super().__init__(arch, self.dense.pos_embed_size or img_size, **options)
        grid = self.arch.grid((img_size, img_size) if isinstance(img_size, int) else img_size)
        self.position_bias = self.dense.build_biases(self.arch, grid)
        for name, layer in self.named_modules():
            if isinstance(layer, nn.LayerNorm) and name.startswith("blocks"):
                is_conv = not name.startswith("blocks3")
                layer.eps = self.dense.conv_eps if is_conv else self.dense.token_eps
            elif isinstance(layer, Mlp):
                layer.lean = True  # on large images it is memory that runs out
        for block in self.blocks3 if self.dense.layer_scale else ():
            ones = torch.ones(self.arch.widths[-1])
            block.gamma_1, block.gamma_2 = nn.Parameter(ones), nn.Parameter(ones.clone())
        self.pos_embed.requires_grad_(self.dense.train_pos_embed)
        if self.frozen_stages == len(self.arch.widths):
            self.requires_grad_(False)

    def forward(self, images: Tensor) -> tuple[Tensor, ...]:
        rows, columns = (-side % self.arch.stride for side in images.shape[2:])
        return super().forward(F.pad(images, (0, columns, 0, rows)))

    def get_layer_depth(self, param_name: str, prefix: str = "") -> tuple[int, int]:
        """A block's own bias belongs to its layer."""
        return super().get_layer_depth(param_name.replace("position_bias.", "blocks3."), prefix)

    def _last_stage(self, x: Tensor, grid: Grid) -> Tensor:
        band = kernels.band_elements(x)
        biases = self._biases(x, grid, band)
        for i, block in enumerate(self.blocks3):
            bias, window = biases.get(self.dense.bias_name(i)), self.dense.window_of(i)
            x = self._run(block, x, None, SpatialAttention(grid, window, bias, band))
        return x.unflatten(1, grid)

    def _biases(self, x: Tensor, grid: Grid, band: int) -> dict[str, Any]:
        """Return the biases by name. A GPU gets tables expanded, if together they fit in a band.

        Then nothing is redone, and the blocks that share a table also share its expansion.
        """
        biases: dict[str, Any] = dict(self.position_bias.items())
        if not kernels.uses_gpu_forms(x) or self.dense.position_bias not in ("table", "shared"):
            return biases
        sides = {self.dense.bias_name(i): self.dense.window_of(i) for i in range(len(self.blocks3))}
        extents = {name: (side, side) if side else grid for name, side in sides.items()}
        keys = sum(rows * columns for rows, columns in extents.values())
        if len(x) * self.arch.num_heads * x.shape[1] * keys > band:
            return biases
        return {
            name: biases[name].by_rows(extent)(slice(None)).to(product_dtype(x))
            for name, extent in extents.items()
        }
