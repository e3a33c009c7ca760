"""The blocks of the encoder and decoder. All tensors are channels-last.

A conv layer takes whole maps (N, H, W, C) or, in pre-training, only the visible patches
(N, K, side, side, C). Parameter names and shapes are those of the authors' checkpoints.
"""

from collections.abc import Callable
from typing import cast

from timm.layers import DropPath
from torch import Tensor, nn
from torch.nn import functional as F

from mmext import kernels
from mmext.compat import GELU
from mmext_mrmae.core.masking import Places, take

CONV_MARGIN = 2
CONV_NORM_EPS = 1e-5
TOKEN_NORM_EPS = 1e-6
Attend = Callable[[Tensor, Tensor, Tensor], Tensor]
Draws = tuple[Tensor | None, Tensor | None]
"""What stochastic depth scales each sample's two branches by, if anything."""


class PatchConv(nn.Conv2d):
    """A conv whose kernel equals its stride, as one matrix product on (..., H, W, C)."""

    def __init__(self, in_channels: int, out_channels: int, side: int = 1) -> None:
        super().__init__(in_channels, out_channels, side, stride=side)

    @kernels.trains_with_fast_linears
    def forward(self, x: Tensor) -> Tensor:
        side = self.stride[0]
        if side > 1:
            x = x.unflatten(-3, (-1, side)).unflatten(-2, (-1, side)).transpose(-4, -3).flatten(-3)
        return F.linear(x, self.weight.permute(0, 2, 3, 1).flatten(1), self.bias)


class MaskedDepthwiseConv(nn.Conv2d):
    """The 5x5 depthwise conv: the one step of a conv stage that mixes positions."""

    def __init__(self, width: int) -> None:
        super().__init__(width, width, 2 * CONV_MARGIN + 1, padding=CONV_MARGIN, groups=width)

    def forward(self, x: Tensor, around: Tensor | Places | None = None) -> Tensor:
        """With a mask's ``surroundings``, ``x`` is the visible patches; the rest count as zero."""
        if around is None:
            return super().forward(x.permute(0, 3, 1, 2)).permute(0, 2, 3, 1)
        if isinstance(around, Places):
            return self._convolve_maps(x, around)
        return kernels.recomputed(self._convolve_windows, x, around)

    def _convolve_maps(self, x: Tensor, places: Places) -> Tensor:
        maps = self._conv_forward(places.scatter(x).permute(0, 3, 1, 2), self.weight, None)
        output = places.gather(maps.permute(0, 2, 3, 1)).view(x.shape)
        return output + cast(Tensor, self.bias).to(output.dtype)  # on the visible cells alone

    def _convolve_windows(self, x: Tensor, windows: Tensor) -> Tensor:
        cells = F.pad(x.flatten(0, -2), (0, 0, 0, 1))
        # As a padding index, the zero row takes no gradient; most margin cells point at it.
        framed = F.embedding(windows, cells, padding_idx=-1).permute(0, 3, 1, 2)
        output = kernels.depthwise_conv(framed, self.weight, self.bias)
        return output.permute(0, 2, 3, 1).unflatten(0, x.shape[:2])


class PatchEmbed(nn.Module):
    """The entry of a stage. ``plain`` is a ViT's: the projection alone."""

    def __init__(self, in_channels: int, width: int, stride: int, plain: bool = False) -> None:
        super().__init__()
        self.proj = PatchConv(in_channels, width, stride)
        self.norm = nn.Identity() if plain else nn.LayerNorm(width, eps=CONV_NORM_EPS)
        self.act = nn.Identity() if plain else GELU()

    def forward(self, x: Tensor) -> Tensor:
        return self.act(self.norm(self.proj(x)))

    def compiled_regions(self) -> list[tuple[nn.Module, str]]:
        return [(self, "forward")]


class Mlp(nn.Module):
    """Two layers with a GELU, which a CPU redoes in the backward pass instead of storing it.

    Attributes:
        lean: Have a GPU redo it too.
    """

    lean = False

    def __init__(self, width: int, ratio: float, layer: type[nn.Linear | PatchConv]) -> None:
        super().__init__()
        hidden = round(width * ratio)
        self.fc1 = layer(width, hidden)
        self.act = GELU()
        self.fc2 = layer(hidden, width)

    @kernels.trains_with_fast_linears
    def forward(self, x: Tensor) -> Tensor:
        if kernels.uses_gpu_forms(x) and not self.lean:
            return self._project(self.fc1(x))
        return kernels.recomputed(self._project, self.fc1(x))

    @kernels.trains_with_fast_linears
    def _project(self, hidden: Tensor) -> Tensor:
        return self.fc2(self.act(hidden))


class _Block(nn.Module):
    """Two residual branches. ``forward`` draws their stochastic depth, and ``_branches`` runs them.

    Only the latter is compiled, so that blocks which differ only in drop path share their code.
    """

    drop_path: DropPath

    def compiled_regions(self) -> list[tuple[nn.Module, str]]:
        return [(self, "_branches")]

    def _draw(self, x: Tensor) -> Draws:
        if not (self.drop_path.training and self.drop_path.drop_prob):
            return None, None
        ones = x.new_ones(x.shape[0], *[1] * (x.ndim - 1))
        return self.drop_path(ones), self.drop_path(ones)


class ConvBlock(_Block):
    """A transformer block with a depthwise conv in the place of attention."""

    def __init__(self, width: int, mlp_ratio: float, drop_path: float = 0.0) -> None:
        super().__init__()
        self.norm1 = nn.LayerNorm(width, eps=CONV_NORM_EPS)
        self.conv1 = PatchConv(width, width)
        self.attn = MaskedDepthwiseConv(width)
        self.conv2 = PatchConv(width, width)
        self.norm2 = nn.LayerNorm(width, eps=CONV_NORM_EPS)
        self.mlp = Mlp(width, mlp_ratio, PatchConv)
        self.drop_path = DropPath(drop_path)

    def forward(self, x: Tensor, around: Tensor | Places | None = None) -> Tensor:
        return self._branches(x, around, self._draw(x))

    def _branches(self, x: Tensor, around: Tensor | Places | None, draws: Draws) -> Tensor:
        x = x + _scaled(self.conv2(self.attn(self.conv1(self.norm1(x)), around)), draws[0])
        return x + _scaled(self.mlp(self.norm2(x)), draws[1])


class Attention(nn.Module):
    def __init__(self, width: int, num_heads: int) -> None:
        super().__init__()
        self.num_heads = num_heads
        self.qkv = nn.Linear(width, 3 * width)
        self.proj = nn.Linear(width, width)

    @kernels.trains_with_fast_linears
    def forward(
        self, x: Tensor, queries: Tensor | None = None, attend: Attend = kernels.attention
    ) -> Tensor:
        q, k, v = self.qkv(x).chunk(3, dim=-1)
        if queries is not None:
            q = take(q, queries)
        q, k, v = (t.unflatten(-1, (self.num_heads, -1)).transpose(1, 2) for t in (q, k, v))
        return self.proj(attend(q, k, v).transpose(1, 2).flatten(2))


class TransformerBlock(_Block):
    """A pre-norm ViT block on (N, L, C) tokens."""

    def __init__(
        self, width: int, num_heads: int, mlp_ratio: float = 4, drop_path: float = 0.0
    ) -> None:
        super().__init__()
        self.norm1 = nn.LayerNorm(width, eps=TOKEN_NORM_EPS)
        self.attn = Attention(width, num_heads)
        self.norm2 = nn.LayerNorm(width, eps=TOKEN_NORM_EPS)
        self.mlp = Mlp(width, mlp_ratio, nn.Linear)
        self.drop_path = DropPath(drop_path)
        self.gamma_1: Tensor | None = None
        self.gamma_2: Tensor | None = None

    def forward(
        self, x: Tensor, queries: Tensor | None = None, attend: Attend = kernels.attention
    ) -> Tensor:
        """With (N, K) ``queries``, compute and return only those tokens."""
        return self._branches(x, queries, attend, self._draw(x))

    def _branches(self, x: Tensor, queries: Tensor | None, attend: Attend, draws: Draws) -> Tensor:
        attended = _scaled(self.attn(self.norm1(x), queries, attend), self.gamma_1, draws[0])
        x = (x if queries is None else take(x, queries)) + attended
        return x + _scaled(self.mlp(self.norm2(x)), self.gamma_2, draws[1])


def _scaled(x: Tensor, *scales: Tensor | None) -> Tensor:
    for scale in scales:
        x = x if scale is None else x * scale
    return x


def init_linears(root: nn.Module) -> None:
    """Give every linear layer MAE's initialisation. Convs keep PyTorch's."""
    for module in root.modules():
        if isinstance(module, nn.Linear):
            nn.init.xavier_uniform_(module.weight)
            nn.init.zeros_(module.bias)
