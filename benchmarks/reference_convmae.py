"""ConvMAE as its paper computes it: the benchmark's baseline, and the tests' oracle.

The conv stages run on whole NCHW maps, attention is materialised, and the decoder predicts
every patch. It shares no arithmetic with the package. Names are the authors' checkpoint keys.
"""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from mmext_mrmae.core.arch import Arch

# Key prefixes here, and where the same tensors are in a dict of our backbone and task.
_RENAMED = {
    "stage1_output_decode.": "task.fusion.projections.0.",
    "stage2_output_decode.": "task.fusion.projections.1.",
    "norm.": "task.fusion.norm.",
    "mask_token": "task.decoder.mask_token",
    "decoder_pred.": "task.pixel_head.",
    "decoder_": "task.decoder.",
    "": "backbone.",
}


def package_key(key: str) -> str:
    """Translate one of this model's keys."""
    old = next(prefix for prefix in _RENAMED if key.startswith(prefix))
    return _RENAMED[old] + key.removeprefix(old)


def sincos(rows: int, columns: int, width: int) -> Tensor:
    omega = torch.tensor([10000 ** (-k / (width // 4)) for k in range(width // 4)])
    table = [
        torch.cat([(x * omega).sin(), (x * omega).cos(), (y * omega).sin(), (y * omega).cos()])
        for y in range(rows)
        for x in range(columns)
    ]
    return torch.stack(table)[None]


class ChannelNorm(nn.LayerNorm):
    def forward(self, x: Tensor) -> Tensor:
        return super().forward(x.movedim(1, -1)).movedim(-1, 1)


class Embed(nn.Module):
    def __init__(self, before: int, width: int, stride: int) -> None:
        super().__init__()
        self.proj = nn.Conv2d(before, width, stride, stride)
        self.norm = ChannelNorm(width)

    def forward(self, x: Tensor) -> Tensor:
        return F.gelu(self.norm(self.proj(x)))


class ConvBlock(nn.Module):
    def __init__(self, width: int, ratio: float) -> None:
        super().__init__()
        hidden = int(width * ratio)
        self.norm1, self.norm2 = ChannelNorm(width), ChannelNorm(width)
        self.conv1, self.conv2 = nn.Conv2d(width, width, 1), nn.Conv2d(width, width, 1)
        self.attn = nn.Conv2d(width, width, 5, padding=2, groups=width)
        self.mlp = nn.ModuleDict(
            dict(fc1=nn.Conv2d(width, hidden, 1), fc2=nn.Conv2d(hidden, width, 1))
        )

    def forward(self, x: Tensor, keep: Tensor) -> Tensor:
        x = x + self.conv2(self.attn(keep * self.conv1(self.norm1(x))))
        return x + self.mlp["fc2"](F.gelu(self.mlp["fc1"](self.norm2(x))))


class Block(nn.Module):
    def __init__(self, width: int, heads: int, ratio: float = 4) -> None:
        super().__init__()
        hidden = int(width * ratio)
        self.heads = heads
        self.norm1, self.norm2 = nn.LayerNorm(width, 1e-6), nn.LayerNorm(width, 1e-6)
        self.attn = nn.ModuleDict(
            dict(qkv=nn.Linear(width, 3 * width), proj=nn.Linear(width, width))
        )
        self.mlp = nn.ModuleDict(dict(fc1=nn.Linear(width, hidden), fc2=nn.Linear(hidden, width)))

    def forward(self, x: Tensor, bias: Tensor | None = None) -> Tensor:
        qkv = self.attn["qkv"](self.norm1(x)).unflatten(2, (3, self.heads, -1))
        q, k, v = qkv.permute(2, 0, 3, 1, 4)
        logits = q @ k.mT * q.shape[-1] ** -0.5
        weights = (logits if bias is None else logits + bias).softmax(-1)
        x = x + self.attn["proj"]((weights @ v).transpose(1, 2).flatten(2))
        return x + self.mlp["fc2"](F.gelu(self.mlp["fc1"](self.norm2(x))))


class ReferenceConvMAE(nn.Module):
    def __init__(self, arch: Arch, size: Sequence[int], decoder: Mapping[str, int]) -> None:
        super().__init__()
        (c1, c2, c3), (s1, s2, s3) = arch.widths, arch.strides
        (n1, n2, n3), (r1, r2, r3) = arch.depths, arch.mlp_ratios
        self.patch = s1 * s2 * s3
        self.grid = (size[0] // self.patch, size[1] // self.patch)
        self.patch_embed1 = Embed(3, c1, s1)
        self.patch_embed2 = Embed(c1, c2, s2)
        self.patch_embed3 = Embed(c2, c3, s3)
        self.patch_embed4 = nn.Linear(c3, c3)
        self.pos_embed = nn.Parameter(sincos(*self.grid, c3), requires_grad=False)
        self.blocks1 = nn.ModuleList(ConvBlock(c1, r1) for _ in range(n1))
        self.blocks2 = nn.ModuleList(ConvBlock(c2, r2) for _ in range(n2))
        self.blocks3 = nn.ModuleList(Block(c3, arch.num_heads, r3) for _ in range(n3))
        self.stage1_output_decode = nn.Conv2d(c1, c3, s2 * s3, s2 * s3)
        self.stage2_output_decode = nn.Conv2d(c2, c3, s3, s3)
        self.norm = nn.LayerNorm(c3, 1e-6)
        width = decoder["width"]
        self.decoder_embed = nn.Linear(c3, width)
        self.mask_token = nn.Parameter(0.02 * torch.randn(1, 1, width))
        self.decoder_pos_embed = nn.Parameter(sincos(*self.grid, width), requires_grad=False)
        self.decoder_blocks = nn.ModuleList(
            Block(width, decoder["num_heads"]) for _ in range(decoder["depth"])
        )
        self.decoder_norm = nn.LayerNorm(width, 1e-6)
        self.decoder_pred = nn.Linear(width, 3 * self.patch**2)

    def forward(
        self, images: Tensor, visible: Tensor, fused: Sequence[int] = (-1,)
    ) -> tuple[Tensor, Tensor]:
        """Return the reconstruction loss and the latent, given (N, K) visible patch indices."""
        keep = images.new_zeros(len(images), self.grid[0] * self.grid[1]).scatter(1, visible, 1)

        def at_visible(tokens: Tensor) -> Tensor:
            return tokens.gather(1, visible[..., None].expand(-1, -1, tokens.shape[2]))

        x, projected = images, []
        for embed, blocks, project in (
            (self.patch_embed1, self.blocks1, self.stage1_output_decode),
            (self.patch_embed2, self.blocks2, self.stage2_output_decode),
        ):
            x = embed(x)
            keep_map = F.interpolate(keep.view(-1, 1, *self.grid), x.shape[2:])
            for block in blocks:
                x = block(x, keep_map)
            projected.append(at_visible(project(x).flatten(2).mT))
        x = at_visible(self.patch_embed4(self.patch_embed3(x).flatten(2).mT) + self.pos_embed)
        layers = []
        for block in self.blocks3:
            x = block(x)
            layers.append(x)
        latent = self.norm(sum((layers[i] for i in fused), projected[0] + projected[1]))

        seen = self.decoder_embed(latent).to(self.mask_token.dtype)
        x = self.mask_token.repeat(*keep.shape, 1)
        x = x.scatter(1, visible[..., None].expand_as(seen), seen) + self.decoder_pos_embed
        for block in self.decoder_blocks:
            x = block(x)
        prediction = self.decoder_pred(self.decoder_norm(x))

        target = F.unfold(images, self.patch, stride=self.patch).unflatten(1, (3, -1))
        target = target.permute(0, 3, 2, 1).flatten(2)
        target = (target - target.mean(2, True)) / (target.var(2, keepdim=True) + 1e-6).sqrt()
        errors = (prediction - target).square().mean(2)
        return (errors * (1 - keep)).sum() / (1 - keep).sum(), latent
