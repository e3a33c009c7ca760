"""A figure of what the student saw and what it restored."""

import numpy as np
import torch
from PIL import Image, ImageDraw
from torch import Tensor
from torchvision.transforms.functional import to_pil_image
from torchvision.utils import make_grid

from mmext_mrmae.core.encoder import ConvViT
from mmext_mrmae.core.losses import patch_statistics
from mmext_mrmae.core.masking import take_patches
from mmext_mrmae.core.pretext import PretextOutput, PretextTask

_MIN_SIDE = 128
_GAP = 4
_HEADER = 16


@torch.no_grad()
def draw_pretext(task: PretextTask, encoder: ConvViT, images: Tensor) -> np.ndarray:
    """Return an RGB figure with one row per image.

    The columns are the input, its visible patches, the teachers' attention and the
    reconstruction, as far as the task has them. The model predicts normalised patches, so each
    is drawn with the true patch's mean and spread.
    """
    return draw_panels(pretext_panels(task, images, task(encoder, images)))


def pretext_panels(task: PretextTask, images: Tensor, output: PretextOutput) -> dict[str, Tensor]:
    """Return the columns of ``draw_pretext`` by title, each as (N, 3, H, W) RGB from 0 to 1."""
    rows, columns = output.mask.grid
    side = images.shape[2] // rows
    hidden = take_patches(images, output.mask.hidden, side)

    def with_hidden(patches: Tensor) -> Tensor:
        canvas = images.clone(memory_format=torch.contiguous_format)
        view = canvas.view(-1, 3, rows, side, columns, side).permute(0, 2, 4, 3, 5, 1)
        image = torch.arange(len(images), device=images.device)[:, None]
        view[image, output.mask.hidden // columns, output.mask.hidden % columns] = patches
        return task.to_rgb(canvas)

    rgb = task.to_rgb(images)
    panels = {"input": rgb, "visible": with_hidden(torch.zeros_like(hidden))}
    if output.attention is not None:
        heat = (output.attention / output.attention.amax(1, keepdim=True)).view(
            -1, 1, rows, columns
        )
        heat = heat.repeat_interleave(side, 2).repeat_interleave(side, 3)
        glow = torch.cat([heat.sqrt(), heat, torch.zeros_like(heat)], dim=1)
        panels["teacher attention"] = 0.3 * rgb.mean(1, keepdim=True) + 0.7 * glow
    if output.pixels is not None:
        mean, spread = patch_statistics(hidden.flatten(2))
        panels["reconstruction"] = with_hidden((output.pixels * spread + mean).view_as(hidden))
    return panels


def draw_panels(panels: dict[str, Tensor]) -> np.ndarray:
    tiles = torch.stack(list(panels.values()), dim=1).flatten(0, 1).clamp(0, 1).cpu()
    zoom = -(-_MIN_SIDE // tiles.shape[-1])
    tiles = tiles.repeat_interleave(zoom, 2).repeat_interleave(zoom, 3)
    grid = to_pil_image(make_grid(tiles, nrow=len(panels), padding=_GAP, pad_value=1))
    sheet = Image.new("RGB", (grid.width, grid.height + _HEADER), "white")
    sheet.paste(grid, (0, _HEADER))
    for i, title in enumerate(panels):
        ImageDraw.Draw(sheet).text((_GAP + i * (tiles.shape[-1] + _GAP), _GAP), title, "black")
    return np.array(sheet)
