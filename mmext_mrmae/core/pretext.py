"""MR-MAE's task: mimic a teacher on the visible patches, reconstruct the hidden ones."""

import math
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from mmext.backbones.base import IMAGENET_MEAN, IMAGENET_STD
from mmext_mrmae.core.arch import Arch
from mmext_mrmae.core.decoder import Decoder, StageFusion
from mmext_mrmae.core.encoder import ConvViT
from mmext_mrmae.core.frozen import Frozen
from mmext_mrmae.core.layers import init_linears
from mmext_mrmae.core.losses import reconstruction_loss
from mmext_mrmae.core.masking import SELECTIONS, Mask, selection_scores, take, take_patches
from mmext_mrmae.core.mimic import MIMIC_LOSSES, MimicHead
from mmext_mrmae.core.teacher import Teacher


class PretextOutput(NamedTuple):
    losses: dict[str, Tensor]
    """The weighted terms, ``loss_reconstruction`` and ``loss_mimic``, where switched on."""
    mask: Mask
    latent: Tensor
    """(N, visible patches, C) encoder output."""
    pixels: Tensor | None
    """(N, hidden patches, values) predicted normalised patches."""
    attention: Tensor | None
    """(N, patches) class attention, averaged over the teachers."""


class PretextTask(nn.Module):
    """Everything that pre-training adds to an encoder. Without teachers it is ConvMAE's task.

    Args:
        arch: The encoder's sizes.
        teachers: Each gets its own projection. Their losses and attention are averaged.
        decoder: ``width``, ``depth`` and ``num_heads`` of the decoder.
        mask_ratio: Share of hidden patches.
        selection: The visible patches are the ``top`` ones by teacher attention (focused
            mimicking), a ``sample`` in proportion to it, or ``random``. Default: ``top`` with
            teachers.
        fused_layers: The transformer blocks that are summed into the encoder's output: their
            indices, or how many evenly spaced ones. Default: 3 with teachers, else the last.
        masked_conv: Keep hidden pixels out of the conv stages.
        reconstruction_weight: Default: 0.5 with teachers, else 1. At 0 no pixels are predicted.
        mimic_weight: At 0 the teachers only choose the visible patches.
        mimic_at: ``encoder`` predicts the teachers' visible tokens from the encoder's output;
            ``decoder`` predicts their hidden tokens from the decoder's.
        mimic_loss: ``l2`` or ``cosine``.
        mean: How the input images were normalised, for RGB in [0, 1].
        std: See ``mean``.
    """

    mean: Tensor
    std: Tensor

    def __init__(
        self,
        arch: Arch,
        teachers: Sequence[Teacher] = (),
        *,
        decoder: Mapping[str, int] | None = None,
        mask_ratio: float = 0.75,
        selection: str | None = None,
        fused_layers: int | Sequence[int] | None = None,
        masked_conv: bool = True,
        reconstruction_weight: float | None = None,
        mimic_weight: float = 0.5,
        mimic_at: str = "encoder",
        mimic_loss: str = "l2",
        mean: Sequence[float] = IMAGENET_MEAN,
        std: Sequence[float] = IMAGENET_STD,
    ) -> None:
        super().__init__()
        if selection is None:
            selection = "top" if teachers else "random"
        if fused_layers is None:
            fused_layers = min(3, arch.depths[-1]) if teachers else 1
        if reconstruction_weight is None:
            reconstruction_weight = 0.5 if teachers else 1.0
        _check_choice("selection", selection, SELECTIONS)
        _check_choice("mimic_at", mimic_at, ("encoder", "decoder"))
        _check_choice("mimic_loss", mimic_loss, MIMIC_LOSSES)
        if not 0 < mask_ratio < 1:
            raise ValueError(f"mask_ratio must be between 0 and 1; got {mask_ratio}.")
        if selection != "random" and not teachers:
            raise ValueError(f"selection='{selection}' needs a teacher; use 'random' without one.")
        mimics = bool(teachers) and mimic_weight > 0
        if min(reconstruction_weight, mimic_weight) < 0 or not (mimics or reconstruction_weight):
            raise ValueError(
                "Loss weights must not be negative, and one loss must be on; got "
                f"reconstruction_weight={reconstruction_weight}, mimic_weight={mimic_weight} "
                f"and {len(teachers)} teachers."
            )
        self.mask_ratio = mask_ratio
        self.selection = selection
        self.fused_layers = _layers_to_fuse(fused_layers, arch.depths[-1])
        self.masked_conv = masked_conv
        self.reconstruction_weight = reconstruction_weight
        self.mimic_weight = mimic_weight
        self.mimic_on_decoder = mimics and mimic_at == "decoder"
        self.register_buffer("mean", torch.tensor(mean).view(3, 1, 1), persistent=False)
        self.register_buffer("std", torch.tensor(std).view(3, 1, 1), persistent=False)

        # Only what the switches use is built, so that every parameter gets a gradient.
        self.teachers = Frozen(teachers)
        self.fusion = StageFusion(arch)
        self.decoder = self.pixel_head = None
        mimic_width = arch.widths[-1]
        if reconstruction_weight or self.mimic_on_decoder:
            self.decoder = Decoder(arch.widths[-1], **(decoder or {}))
            if reconstruction_weight:
                self.pixel_head = nn.Linear(self.decoder.width, 3 * arch.stride**2)
            if self.mimic_on_decoder:
                mimic_width = self.decoder.width
        self.mimic_heads: Any = nn.ModuleList(
            MimicHead(mimic_width, teacher.width, mimic_loss) for teacher in teachers if mimics
        )
        init_linears(self)

    def to_rgb(self, images: Tensor) -> Tensor:
        """Undo the input normalisation."""
        return images * self.std + self.mean

    def forward(self, encoder: ConvViT, images: Tensor, mask: Mask | None = None) -> PretextOutput:
        """Run the task on (N, 3, H, W) normalised images, with a new mask unless one is given."""
        grid = encoder.arch.grid(images.shape[2:])
        taught = [teacher(self.to_rgb(images), grid) for teacher in self.teachers]
        attention = torch.stack([t.attention for t in taught]).mean(0) if taught else None
        if mask is None:
            if attention is None or self.selection == "random":
                scores = torch.rand(len(images), grid[0] * grid[1], device=images.device)
            else:
                scores = selection_scores(attention, self.selection)
            mask = Mask.from_scores(scores, grid, self.mask_ratio)

        index = mask.hidden if self.mimic_on_decoder else mask.visible
        targets = [
            head.targets(take(output.tokens, index))
            for head, output in zip(self.mimic_heads, taught, strict=False)
        ]
        losses, latent, pixels = self.student(encoder, images, mask, targets)
        return PretextOutput(losses, mask, latent, pixels, attention)

    def student(
        self, encoder: ConvViT, images: Tensor, mask: Mask, targets: Sequence[Tensor]
    ) -> tuple[dict[str, Tensor], Tensor, Tensor | None]:
        """Return the losses, the latent and the pixels. It compiles as one graph."""
        encoded = encoder.forward_visible(images, mask, self.fused_layers, self.masked_conv)
        latent = self.fusion(*encoded)
        decoded = None if self.decoder is None else self.decoder(latent, mask)

        losses, pixels = {}, None
        if self.pixel_head is not None:
            pixels = self.pixel_head(decoded)
            patches = take_patches(images, mask.hidden, encoder.arch.stride).flatten(2)
            loss = reconstruction_loss(pixels, patches)
            losses["loss_reconstruction"] = self.reconstruction_weight * loss
        if targets:
            x = decoded if self.mimic_on_decoder else latent
            terms = [head(x, targets[i]) for i, head in enumerate(self.mimic_heads)]
            losses["loss_mimic"] = self.mimic_weight * torch.stack(terms).mean()
        return losses, latent, pixels


def _check_choice(name: str, value: str, choices: Collection[str]) -> None:
    if value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(choices)}; got '{value}'.")


def _layers_to_fuse(layers: int | Sequence[int], depth: int) -> tuple[int, ...]:
    if isinstance(layers, int):
        indices = [math.ceil(depth * (i + 1) / layers) - 1 for i in range(layers)]
    else:
        indices = sorted(layers)
    if not indices or indices[0] < 0 or indices[-1] != depth - 1 or len({*indices}) < len(indices):
        raise ValueError(
            f"fused_layers must be a count from 1 to {depth}, or distinct block indices that "
            f"include the last, {depth - 1}; got {layers}."
        )
    return tuple(indices)
