"""timm's plain ViTs, DINO and DINOv2 among them, as teachers and as backbones."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from mmext.backbones.base import NamedBackbone
from mmext.backbones.factory import PRETRAINED, create_model, resolve
from mmext.io.checkpoints import StrPath


class NoPlainViTError(ValueError):
    """A model is of another kind."""


def create_vit(name: str, weights: bool | StrPath, option: str, **kwargs: Any) -> Any:
    """Build a ViT with a class token, for inputs of any size. See ``create_model``."""
    from timm.models import is_model_in_modules

    unsuitable = NoPlainViTError(f"This needs a plain ViT with a class token; {name} is not.")
    if not is_model_in_modules(resolve(name)[0], ("vision_transformer", "deit")):
        raise unsuitable
    vit = create_model(name, weights, option, **{"dynamic_img_size": True, **kwargs})
    if not (vit.has_class_token and hasattr(getattr(vit.blocks[-1], "attn", None), "qkv")):
        raise unsuitable
    if isinstance(vit.norm, nn.Identity):  # such models normalise after pooling instead
        vit.norm, vit.fc_norm = vit.fc_norm, vit.norm
    return vit


class ViTBackbone(NamedBackbone):
    """A ViT under timm's key names, for images of any size.

    An image is resized to the nearest whole number of patches.

    Args:
        **kwargs: Passed to timm.
    """

    def __init__(self, name: str, pretrained: bool | StrPath = True, **kwargs: Any) -> None:
        super().__init__(name, pretrained)
        self._options = kwargs
        vit = create_vit(name, False, PRETRAINED, **kwargs)
        if hasattr(vit, "dist_token"):
            raise NoPlainViTError(f"{name} has a distillation token; choose a plain ViT.")
        self.cls_token, self.reg_token, self.pos_embed = vit.cls_token, vit.reg_token, vit.pos_embed
        self.patch_embed, self.norm_pre = vit.patch_embed, vit.norm_pre
        self.blocks, self.norm = vit.blocks, vit.norm
        self.channels, self.strides = (vit.embed_dim,), vit.patch_embed.patch_size[:1]
        self.use_normalisation(vit.pretrained_cfg)

    def read_pretrained(self) -> dict[str, Tensor]:
        return create_vit(self.name, self.pretrained, PRETRAINED, **self._options).state_dict()

    def encode(self, images: Tensor, blocks: Sequence[int]) -> list[tuple[Tensor, Tensor]]:
        """Return the (N, C) class token and the (N, C, h, w) map after each of ``blocks``."""
        patch = self.patch_embed.patch_size[0]
        rows, columns = (max(round(int(side) / patch), 1) for side in images.shape[2:])
        if images.shape[2:] != (rows * patch, columns * patch):
            images = F.interpolate(images, (rows * patch, columns * patch), mode="bilinear")
        x = self._add_positions(self.patch_embed(self.normalise(images)), rows, columns)
        outputs = [self.norm_pre(x)]
        for block in self.blocks:
            outputs.append(block(outputs[-1]))
        return [
            (x[:, 0], x[:, -rows * columns :].reshape(-1, rows, columns, x.shape[2]).movedim(3, 1))
            for x in (self.norm(outputs[1:][i]) for i in blocks)
        ]

    def _add_positions(self, patches: Tensor, rows: int, columns: int) -> Tensor:
        """timm's own resampling of the table cannot be exported to ONNX."""
        height, width = self.patch_embed.grid_size
        own, table = self.pos_embed[0, : -height * width], self.pos_embed[0, -height * width :]
        with torch.autocast(table.device.type, enabled=False):
            down, across = _bicubic(height, rows, table), _bicubic(width, columns, table)
            table = across @ (down @ table.reshape(height, -1)).reshape(rows, width, -1)
        prefix = torch.cat([t for t in (self.cls_token, self.reg_token) if t is not None], 1)
        prefix = prefix + own if len(own) else prefix
        return torch.cat(
            [prefix.expand(patches.shape[0], -1, -1), (patches + table).flatten(1, 2)], 1
        )


def _bicubic(old: int, new: int, like: Tensor) -> Tensor:
    """The (new, old) matrix of an antialiased bicubic resize, made on ``like``'s device."""
    sources, targets = (torch.arange(1, 2 * n, 2, device=like.device) for n in (old, new))
    x = (sources * new - targets[:, None] * old).abs().float() / (2 * max(old, new))
    weights = torch.where(x < 1, (1.5 * x - 2.5) * x * x + 1, (1 - x) * (x - 2) ** 2 / 2 * (x < 2))
    return (weights / weights.sum(1, keepdim=True)).to(like.dtype)
