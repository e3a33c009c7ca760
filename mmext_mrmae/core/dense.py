"""What the encoder adds for detection and segmentation."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import nn

from mmext_mrmae.core.arch import Arch, Grid
from mmext_mrmae.core.spatial import DecomposedBias, TableBias

NEW_PARAMETERS = ("position_bias.", ".gamma_")
"""Parts of the names of the parameters that pre-training does not have."""


@dataclass(frozen=True)
class Dense:
    """With these set, the encoder also pads its input to a multiple of its stride.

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

    def adapt(self, conv_blocks: Sequence[nn.Module], token_blocks: nn.ModuleList) -> None:
        for blocks, eps in ((conv_blocks, self.conv_eps), (token_blocks, self.token_eps)):
            for block in blocks:
                for norm in block.modules():
                    if isinstance(norm, nn.LayerNorm):
                        norm.eps = eps
        for block in token_blocks if self.layer_scale else ():
            ones = torch.ones_like(block.get_parameter("norm1.weight"))
            block.gamma_1, block.gamma_2 = nn.Parameter(ones), nn.Parameter(ones.clone())
