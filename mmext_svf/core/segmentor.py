"""The episodic segmentor: masked supports, BAM's two learners, and the loss."""

from collections.abc import Sequence
from contextvars import ContextVar
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from mmext.backbones.base import Backbone
from mmext.data.masks import IGNORE
from mmext_svf.core.heads import BAM, Prediction, Supports, base_probability
from mmext_svf.core.matching import resize, shrink_masks
from mmext_svf.core.variant import Variant

_USUAL_STAGE = "layer4"
# A backbone takes only images, so the masks reach its stage beside the call, in this thread alone.
_MASKS: ContextVar[Tensor | None] = ContextVar("masks", default=None)


class Segmentor(nn.Module):
    """Segments, in each query, the class that its supports' masks show. Images are normalised.

    Args:
        backbone: With three outputs: f2 and f3 are merged, f4 gives the prior.
        base_learner: BAM's frozen PSP head.
        base_backbone: An untouched copy for the base learner, if the backbone is tuned.
        masked_stage: The backbone's last stage, whose input is masked for supports. None masks
            only its output, and so does the default for those of our backbones that lack it.
        **bases: For a subclass's other base.
    """

    def __init__(
        self,
        backbone: nn.Module,
        decode_head: nn.Module,
        base_learner: nn.Module | None = None,
        base_backbone: nn.Module | None = None,
        masked_stage: str | None = _USUAL_STAGE,
        **bases: Any,
    ) -> None:
        super().__init__(**bases)
        if isinstance(decode_head, BAM) != (base_learner is not None):
            raise ValueError("BAMHead needs a base_learner, and no other head uses one.")
        self.backbone = backbone
        self.decode_head: Any = decode_head
        self.base_learner, self.base_backbone = base_learner, base_backbone
        is_optional = masked_stage == _USUAL_STAGE and isinstance(backbone, Backbone)
        if masked_stage and masked_stage in dict(backbone.named_modules()):
            if not isinstance(stage := backbone.get_submodule(masked_stage), _Masked):
                _Masked.adopt(stage)
        elif masked_stage and not is_optional:
            raise ValueError(f"The backbone has no '{masked_stage}': set masked_stage, or to None.")

    def train(self, mode: bool = True) -> "Segmentor":
        super().train(mode)
        for part in (self.base_learner, self.base_backbone):
            if part is not None:
                part.eval()
        return self

    def forward(
        self, query: Tensor, supports: Tensor, masks: Tensor, own_labels: Tensor | None = None
    ) -> Prediction:
        """``query`` is (B, 3, H, W); for the others see ``encode_supports`` and ``segment``."""
        encoded = self.encode_supports(supports, masks)
        return self.segment(*self.encode_query(query), encoded, own_labels)

    def encode_supports(self, images: Tensor, masks: Tensor) -> Supports:
        """Summarise (B, K, 3, H, W) images with their (B, K, H, W) masks, where 1 is foreground."""
        masks = (masks == 1).to(images.dtype)
        token = _MASKS.set(masks.flatten(0, 1)[:, None])
        try:
            features = self.backbone(images.flatten(0, 1))
        finally:
            _MASKS.reset(token)
        return self.decode_head.encode(features, masks)

    def encode_query(self, query: Tensor) -> tuple[Sequence[Tensor], Tensor | None]:
        """Return the features and, for BAM, the base learner's logits."""
        features = self.backbone(query)
        if self.base_learner is None:
            return features, None
        with torch.no_grad():
            plain = features if self.base_backbone is None else self.base_backbone(query)
            return features, self.base_learner(plain)

    def segment(
        self,
        features: Sequence[Tensor],
        base: Tensor | None,
        supports: Supports,
        own_labels: Tensor | None = None,
    ) -> Prediction:
        """``own_labels`` (B,) are the episodes' classes among the base learner's, or 0."""
        if base is None:
            return self.decode_head(features, supports)
        return self.decode_head(features, supports, base_probability(base, own_labels))


def episode_losses(prediction: Prediction, truth: Tensor, pixels: Tensor) -> dict[str, Tensor]:
    """Cross-entropy against (B, H, W) ``truth``, summed and divided by a count of ``pixels``."""

    def cross_entropy(logits: Tensor) -> Tensor:
        logits = resize(logits.float(), truth.shape[1:])
        total = F.cross_entropy(logits, truth, ignore_index=IGNORE, reduction="sum")
        return total / pixels.clamp_min(1)

    losses = dict(loss_ce=cross_entropy(prediction.logits))
    if prediction.auxiliary:
        losses["loss_aux"] = torch.stack([*map(cross_entropy, prediction.auxiliary)]).mean()
    return losses


class _Masked(Variant):
    """A stage that masks its input while supports are encoded.

    A hook would not do: torch 2.1 compiles a ``Sequential`` without its hooks.
    """

    def forward(self, x: Tensor, *args: Any, **kwargs: Any) -> Any:
        if (masks := _MASKS.get()) is not None:
            x = x * shrink_masks(masks, x.shape[2:]).to(x.dtype)
        return super().forward(x, *args, **kwargs)

    def restore(self) -> None:
        """Merging SVF leaves the masking in place."""
