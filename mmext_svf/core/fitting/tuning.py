"""Tuning the upper blocks' singular values on episodes of the user's own images.

An episode's queries are augmented crops from one fold, and its supports are all the other folds.
These take part through their moments alone, which follow the features as they change. So an
episode has as many shots as the final model, and costs only its queries.

The loss is the ridge's own. Under any other, the features would drift to make up for a head that
is not the best for that loss, and each new solve would undo the gain.
"""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor

from mmext.progress import with_progress
from mmext_svf.core.fitting.network import LayeredViT, Lower
from mmext_svf.core.fitting.ridge import moments, others, regress, squared_error, total_weight
from mmext_svf.core.fitting.validation import Folded

LEARNING_RATE = 0.04
QUERIES = 4
CROP_PATCHES = 16

_USES = 3  # of a batch of crops, whose lower blocks run only once
_FORGETTING = 0.25  # the share of a fold's moments that its newest queries replace


def tune(
    backbone: LayeredViT,
    normalise: Callable[[Tensor], Tensor],
    folded: Folded,
    folds: Sequence[int],
    penalty: float,
    steps: int,
    rng: np.random.Generator,
) -> None:
    """Train what requires a gradient in ``backbone``. Only the images of ``folds`` take part.

    Args:
        folded: The images as the backbone sees them now.
    """
    supports = folded.moments[list(folds)]
    weights = folded.weights
    patches = min(CROP_PATCHES, max(folded.features[0].shape[1:3]))

    @torch.no_grad()
    def queries(fold: int) -> tuple[Lower, Tensor]:
        drawn = np.resize(rng.permutation(np.flatnonzero(folded.folds == fold)), QUERIES)
        crops = [folded.examples[i].augmented(patches, rng) for i in drawn]
        images = torch.from_numpy(np.stack([crop.image for crop in crops])).permute(0, 3, 1, 2)
        shares = [crop.shares(len(weights), weights.device) for crop in crops]
        return backbone.lower(normalise(images)), torch.stack(shares)

    values = [value for value in backbone.parameters() if value.requires_grad]
    optimiser = torch.optim.Adam(values, LEARNING_RATE)
    schedule = torch.optim.lr_scheduler.LinearLR(optimiser, 1, 0, steps)
    batches = {}
    for step in with_progress(range(steps), "Tuning singular values", delay=2):
        turn, place = divmod(step, len(folds))
        if turn % _USES == 0:
            batches[place] = queries(folds[place])
        lower, shares = batches[place]
        features = backbone.upper(lower)
        solution = regress(others(supports, place), penalty)
        optimiser.zero_grad()
        squared_error(features, shares, weights, solution).backward()
        optimiser.step()
        schedule.step()
        old, new = supports[place], moments(features.detach(), shares, weights)
        old.lerp_(new * (total_weight(old) / total_weight(new).clamp_min(1)), _FORGETTING)
