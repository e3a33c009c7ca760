"""timm's plain ViTs, DINO and DINOv2 among them, as teachers and as backbones."""

import re
import zipfile
from collections.abc import Sequence
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import timm
import torch
from PIL import Image
from timm.data import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD
from timm.models.vision_transformer import VisionTransformer, checkpoint_filter_fn
from torch import Tensor, nn
from torch.nn import functional as F

from mmext.backbones.base import NamedBackbone
from mmext.io.checkpoints import StrPath, find_checkpoint
from mmext.io.hub import DamagedError, downloading, read_download
from mmext.io.weights import (
    WeightMismatchError,
    load_weights,
    network_in,
    read_weights,
    under_prefix,
)

# The heads that DINO, iBOT, MAE, MoCo and classifiers put on a ViT.
_HEADS = ("head.", "head_dist.", "fc.", "decoder_")


def create_vit(name: str, weights: bool | StrPath, option: str, **kwargs: Any) -> VisionTransformer:
    """Build a ViT with a class token and no classifier, for inputs of any size.

    Args:
        name: The timm name with its tag, which fixes the activation and the input normalisation.
        weights: True for the hub's, a path or URL, or False for random ones.
        option: What an error calls the setting that takes a local file.
    """
    family = name.partition(".")[0]
    known = timm.list_pretrained(f"{family}.*")
    if name not in known:
        # Without a tag timm picks one, and a local file would get that tag's normalisation.
        advice = f"Give one of {known}." if known else "timm.list_pretrained() has the names."
        raise ValueError(f"Unknown timm model '{name}'. {advice}")
    unsuitable = ValueError(f"This needs a plain ViT with a class token; {name} is not.")
    if not family.startswith(("vit_", "deit", "flexivit_")):
        raise unsuitable

    options: dict[str, Any] = dict(num_classes=0, dynamic_img_size=True)
    # timm lists some CLIP weights under a GELU architecture, with only a note to say so.
    if "QuickGELU" in str(timm.get_pretrained_cfg(name).notes) and "quickgelu" not in family:
        options["act_layer"] = "quick_gelu"
    with downloading(name, option):
        vit = timm.create_model(name, pretrained=weights is True, **{**options, **kwargs})
    if not (
        isinstance(vit, VisionTransformer)
        and vit.has_class_token
        and hasattr(getattr(vit.blocks[-1], "attn", None), "qkv")
    ):
        raise unsuitable
    if weights and weights is not True:
        _load_file(vit, str(weights))
    if isinstance(vit.norm, nn.Identity):  # such models normalise after pooling instead
        vit.norm, vit.fc_norm = vit.fc_norm, vit.norm
    return vit


def _load_file(vit: VisionTransformer, source: str) -> None:
    if source.endswith(".npz"):
        if "://" in source:
            read_download(source, partial(_load_arrays, vit))
        else:
            _load_arrays(vit, find_checkpoint(source))
        return
    state = read_weights(source)
    if not under_prefix(state, "visual."):  # timm converts a whole CLIP itself
        state = network_in(state, ("cls_token",), source)
    if "decoder_embed.weight" in state:  # by that key timm would take MAE's file for DINOv2's
        state.pop("mask_token", None)
    # DINOv2's trainer keeps the blocks in chunks.
    state = {re.sub(r"^blocks\.\d+(?=\.\d)", "blocks", key): value for key, value in state.items()}
    try:
        state = checkpoint_filter_fn(state, vit)
    except (KeyError, RuntimeError) as error:
        raise WeightMismatchError(f"The weights in {source} do not fit this ViT: {error}") from None
    load_weights(vit, {k: v for k, v in state.items() if not k.startswith(_HEADS)}, source)


def _load_arrays(vit: VisionTransformer, path: Path) -> None:
    if not zipfile.is_zipfile(path):
        raise DamagedError(f"Cannot read {path}: it is damaged, or is no checkpoint.")
    vit.load_pretrained(str(path))


class ViTBackbone(NamedBackbone):
    """A ViT under timm's key names, for pictures of any size in ImageNet's normalisation.

    A picture is resized to the nearest whole number of patches, and to the model's own
    normalisation. The weights are random until ``init_weights``.

    Args:
        name: See ``create_vit``.
        pretrained: True downloads the weights that ``name`` names. A path or URL is read instead.
        **kwargs: Passed to timm.
    """

    scale: Tensor
    shift: Tensor

    def __init__(self, name: str, pretrained: bool | StrPath = True, **kwargs: Any) -> None:
        super().__init__(name, pretrained)
        self._options = kwargs
        vit = self._create(False)
        if type(vit) is not VisionTransformer:
            raise ValueError(f"{name} has a distillation token; choose a plain ViT.")
        self.cls_token, self.reg_token, self.pos_embed = vit.cls_token, vit.reg_token, vit.pos_embed
        self.patch_embed, self.norm_pre = vit.patch_embed, vit.norm_pre
        self.blocks, self.norm = vit.blocks, vit.norm
        self.channels, self.strides = (vit.embed_dim,), vit.patch_embed.patch_size[:1]
        self.mean, self.std = vit.pretrained_cfg["mean"], vit.pretrained_cfg["std"]
        mean, std, usual_mean, usual_std = (
            torch.tensor(values).view(3, 1, 1)
            for values in (
                *(vit.pretrained_cfg[key] for key in ("mean", "std")),
                IMAGENET_DEFAULT_MEAN,
                IMAGENET_DEFAULT_STD,
            )
        )
        self.register_buffer("scale", usual_std / std, persistent=False)
        self.register_buffer("shift", (usual_mean - mean) / std, persistent=False)

    def read_pretrained(self) -> dict[str, Tensor]:
        return self._create(self.pretrained).state_dict()

    def encode(self, images: Tensor, blocks: Sequence[int]) -> list[tuple[Tensor, Tensor]]:
        """Return the (N, C) class token and the (N, C, h, w) map after each of ``blocks``."""
        patch = self.patch_embed.patch_size[0]
        rows, columns = (max(round(int(side) / patch), 1) for side in images.shape[2:])
        if images.shape[2:] != (rows * patch, columns * patch):
            images = F.interpolate(images, (rows * patch, columns * patch), mode="bilinear")
        x = self._add_positions(self.patch_embed(images * self.scale + self.shift), rows, columns)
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
            down, across = (
                torch.tensor(_bicubic(*sides)).to(table, non_blocking=True)
                for sides in ((height, rows), (width, columns))
            )
            table = across @ (down @ table.reshape(height, -1)).reshape(rows, width, -1)
        prefix = torch.cat([t for t in (self.cls_token, self.reg_token) if t is not None], 1)
        prefix = prefix + own if len(own) else prefix
        return torch.cat(
            [prefix.expand(patches.shape[0], -1, -1), (patches + table).flatten(1, 2)], 1
        )

    def _create(self, weights: bool | StrPath) -> VisionTransformer:
        return create_vit(self.name, weights, "the backbone's pretrained", **self._options)


@cache
def _bicubic(old: int, new: int) -> np.ndarray:
    """The (new, old) matrix of an antialiased bicubic resize."""
    identity = Image.fromarray(np.eye(old, dtype=np.float32))
    return np.asarray(identity.resize((old, new), Image.Resampling.BICUBIC))
