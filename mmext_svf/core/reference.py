"""What a backbone makes of images that have nothing to do with the user's."""

from dataclasses import dataclass, replace
from importlib.util import find_spec
from itertools import permutations
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from mmext.data.images import read_image
from mmext_svf.core.features import Encoder, cells_of

_PHOTOS = (
    ("sklearn", "datasets/images/china.jpg"),
    ("sklearn", "datasets/images/flower.jpg"),
    ("matplotlib", "mpl-data/sample_data/grace_hopper.jpg"),
)
_PHOTO_SIZE, _BLACK_SIZE = 168, 294
_POSITIONS = 16


@dataclass(frozen=True)
class Reference:
    """It depends on the backbone alone, so one serves all classes and queries.

    Attributes:
        positions: (N, C) orthonormal directions that tell where a cell is, and not what it shows.
        chance: The usual cosine of a part of one photo and its best match in an unrelated one.
    """

    positions: Tensor
    chance: float

    @classmethod
    def of(cls, encoder: Encoder) -> "Reference":
        """Encode a black image, whose cells differ only by position, and three small photos."""
        black = replace(encoder, size=_BLACK_SIZE)(np.zeros((3, 4, 3), np.uint8))
        cells = cells_of(black).cpu()
        directions = torch.linalg.svd(cells - cells.mean(0), full_matrices=False).Vh
        positions = directions[: min(_POSITIONS, len(black) // 24)].to(black)

        small = replace(encoder, size=_PHOTO_SIZE)
        photos = small.each([read_image(shipped_file(*place)) for place in _PHOTOS])
        matches = [
            (directed(cells_of(F.avg_pool2d(one, 3)), positions) @ other.flatten(1)).amax(1)
            for one, other in permutations(photos, 2)
        ]
        return cls(positions, float(torch.cat(matches).median()))


def directed(vectors: Tensor, positions: Tensor) -> Tensor:
    """Return (..., C) vectors without their ``positions``, at unit length."""
    return F.normalize(vectors - vectors @ positions.T @ positions, dim=-1)


def shipped_file(package: str, name: str) -> Path:
    """Find a file of a dependency without importing that, which would take a second."""
    spec: Any = find_spec(package)
    return Path(spec.origin).parent / name
