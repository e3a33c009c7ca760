"""Sizes of the encoder."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

Grid = tuple[int, int]
"""Rows and columns of tokens."""


@dataclass(frozen=True)
class Arch:
    """One entry per stage: two conv stages and a transformer, or the transformer alone.

    Attributes:
        widths: Channels.
        depths: Blocks.
        num_heads: Attention heads of the transformer stage.
        mlp_ratios: Hidden width of each MLP over the stage's width. Default: 4.
        strides: Downsampling at each stage's entry. Default: 4, 2, 2, or 16 for a single stage.
    """

    widths: Sequence[int]
    depths: Sequence[int]
    num_heads: int
    mlp_ratios: Sequence[float] = ()
    strides: Sequence[int] = ()

    def __post_init__(self) -> None:
        stages = len(self.widths)
        if stages not in (1, 3):
            raise ValueError(f"widths needs 3 entries, or 1 for a plain ViT; got {self.widths}.")
        defaults = dict(mlp_ratios=(4,) * stages, strides=(4, 2, 2) if stages == 3 else (16,))
        for name in ("widths", "depths", "mlp_ratios", "strides"):
            values = tuple(getattr(self, name) or defaults.get(name, ()))
            if len(values) != stages or min(values) <= 0:
                raise ValueError(f"{name} needs one positive entry per stage; got {values}.")
            object.__setattr__(self, name, values)
        check_width(self.widths[-1], self.num_heads, "The last of widths")

    @property
    def stride(self) -> int:
        """Side of the pixel patch behind one token."""
        return math.prod(self.strides)

    def grid(self, size: Sequence[int]) -> Grid:
        """Return the token grid of an image of ``size`` (height, width)."""
        height, width = size
        if min(size) <= 0 or height % self.stride or width % self.stride:
            raise ValueError(
                f"Image height and width must be positive multiples of {self.stride}, the "
                f"backbone's stride; got {height}x{width}."
            )
        return height // self.stride, width // self.stride


def check_width(width: int, num_heads: int, name: str) -> None:
    """Refuse a transformer width that the heads or the sin-cos table cannot split."""
    if num_heads < 1 or width % num_heads or width % 4:
        raise ValueError(
            f"{name} must be a multiple of 4 and of the head count; got {width} with "
            f"{num_heads} heads."
        )


ARCHS = {
    "tiny": Arch((32, 64, 128), (1, 1, 4), 2),
    "small": Arch((128, 256, 384), (2, 2, 11), 6),
    "base": Arch((256, 384, 768), (2, 2, 11), 12),
    "large": Arch((384, 768, 1024), (2, 2, 23), 16, (8, 8, 4)),
    "huge": Arch((768, 1024, 1280), (2, 2, 31), 16, (8, 8, 4)),
    "vit-tiny": Arch((128,), (6,), 2),
    "vit-base": Arch((768,), (12,), 12),
}


def get_arch(arch: str | Mapping[str, Any] | Arch) -> Arch:
    """Look up a name in ``ARCHS``, or build the sizes from a dict of ``Arch``'s fields."""
    if isinstance(arch, Arch):
        return arch
    if not isinstance(arch, str):
        return Arch(**arch)
    if arch not in ARCHS:
        raise ValueError(f"Unknown arch '{arch}'. Give one of {', '.join(ARCHS)}, or a dict.")
    return ARCHS[arch]
