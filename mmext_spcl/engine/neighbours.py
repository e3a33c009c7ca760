"""Drawing what a run takes for the same identity, which needs no labels."""

from typing import Any

import numpy as np
from PIL import Image
from torch import Tensor
from torch.nn import functional as F

from mmext.engine.samples import draw_sheet, draw_thumbnail

_ROWS, _NEIGHBOURS = 6, 8


def draw_neighbours(dataset: Any, features: Tensor) -> Image.Image:
    """Draw a few of the target's crops, each beside its nearest ones with their similarity.

    Args:
        dataset: An ``SpCLDataset``.
        features: (N, C), a row for each crop of its target.
    """
    features = F.normalize(features.float())
    rows = []
    for query in np.linspace(0, len(features) - 1, min(len(features), _ROWS), dtype=int).tolist():
        similarity = features @ features[query]
        similarity[query] = -2  # below any cosine
        scores, nearest = similarity.topk(min(_NEIGHBOURS, len(features) - 1))
        captions = ["query", *(f"{score:.2f}" for score in scores.tolist())]
        crops = (dataset[len(dataset.source) + i]["inputs"] for i in (query, *nearest.tolist()))
        rows.append([*zip(map(draw_thumbnail, crops), captions, strict=True)])
    return draw_sheet(rows, columns=1)
