"""A few-shot head with no weights, for features as strong as DINOv2's. SVF trains through it."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from mmext.kernels import solve_positive
from mmext_svf.core.heads import Prediction, Supports
from mmext_svf.core.matching import average_pool

_SHARPNESS = 10  # of the logits; it matters to the training loss alone


class RidgeHead(nn.Module):
    """Fits a linear map from the supports' unit features to their masks, and scores queries by it.

    What resembles neither side of the supports scores about 0, and so counts as background.
    Scores are scaled so that the supports' own foreground averages 1, however small it is.

    Args:
        penalty: The ridge penalty, beside the mean squared error.
        share: Foreground is what scores above this share of the query's best score,
        floor: and above this, so that a query without the class can stay empty.
    """

    def __init__(self, penalty: float = 0.005, share: float = 0.55, floor: float = 0.25) -> None:
        super().__init__()
        self.penalty, self.share, self.floor = penalty, share, floor

    def encode(self, features: Sequence[Tensor], masks: Tensor) -> Supports:
        """Fit each episode's map to (B * K, ...) features and (B, K, H, W) masks of 0 and 1."""
        with torch.autocast(masks.device.type, enabled=False):
            maps = F.normalize(features[-1].float())
            x = maps.movedim(1, -1).reshape(len(masks), -1, maps.shape[1])
            y = average_pool(masks.float(), maps.shape[2:]).reshape(len(masks), -1, 1)
            ridge = self.penalty * x.shape[1] * torch.eye(x.shape[2], device=x.device)
            sums = x.mT @ y
            weights = solve_positive(x.mT @ x + ridge, sums)
            on_foreground = sums.mT @ weights / y.sum(1, keepdim=True).clamp_min(1e-12)
            return Supports((weights / on_foreground.clamp_min(1e-12)).mT, x.new_empty(0))

    def forward(self, features: Sequence[Tensor], supports: Supports) -> Prediction:
        weights = supports.prototypes[:, 0, :, None, None]
        scores = (F.normalize(features[-1].float()) * weights).sum(1, keepdim=True)
        cut = (self.share * scores.amax((2, 3), keepdim=True)).clamp_min(self.floor)
        return Prediction(
            _SHARPNESS * torch.cat([cut.expand_as(scores), scores], 1), scores.clamp(0, 1)
        )
