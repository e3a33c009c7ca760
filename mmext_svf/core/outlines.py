"""Finding the object in a box or at a point by the image's own features, with no further model.

The cells that a prompt leaves in no doubt serve as an example, by which the image is segmented.
"""

import numpy as np
from torch import Tensor

from mmext.data.masks import IGNORE
from mmext_svf.core.concepts import Example, learn, score
from mmext_svf.core.drawing import Survey, draw
from mmext_svf.core.features import cells_of, resized
from mmext_svf.core.reference import Reference, directed

LEAST_FILL = 0.15
"""An object that is found to fill less of its box is not believed."""
_LIKE, _UNLIKE = 0.6, 0.15  # the cosines with a chosen cell of its object, and of the rest


def in_boxes(
    image: np.ndarray, features: Tensor, reference: Reference, filled: np.ndarray
) -> np.ndarray:
    """Return the objects in a boolean mask's filled boxes.

    They are learnt from the half of the boxes that is least like anything around them.
    """
    shares = resized(filled.astype(np.float32), *features.shape[1:]).ravel()
    inside, cells = shares > shares.max() / 2, _cells(features, reference)
    if inside.all() or not inside.any():
        return filled
    likeness = (cells @ cells[~inside].T).max(1)
    is_object = inside & (likeness <= np.median(likeness[inside]))
    return filled & _learnt(image, features, reference, is_object, ~inside)


def like_point(
    image: np.ndarray, features: Tensor, reference: Reference, x: int, y: int
) -> np.ndarray:
    """Return a boolean mask of all that resembles what lies at a pixel."""
    (rows, columns), cells = features.shape[1:], _cells(features, reference)
    likeness = cells @ cells[y * rows // len(image) * columns + x * columns // image.shape[1]]
    return _learnt(image, features, reference, likeness > _LIKE, likeness < _UNLIKE)


def _cells(features: Tensor, reference: Reference) -> np.ndarray:
    return directed(cells_of(features), reference.positions).cpu().numpy()


def _learnt(
    image: np.ndarray, features: Tensor, reference: Reference, own: np.ndarray, other: np.ndarray
) -> np.ndarray:
    rough = np.select([own, other], [1, 0], IGNORE).reshape(features.shape[1:])
    concept = learn([Example.of(features, rough.astype(np.uint8))], reference)
    return draw(image, Survey(score(features, [concept])), 0).labels > 0
