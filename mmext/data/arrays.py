"""Images that are given as arrays or tensors."""

from typing import Any

import numpy as np

_CHANNELS = (1, 3, 4)


def as_pixels(image: Any) -> np.ndarray:
    """Return grey, RGB or RGBA as (H, W, C), with 8 or 16 bits.

    An array has its channels last and a tensor first, unless only the other end can hold them.
    Floats go from 0 to 1. Whole numbers up to 255 are 8-bit values in any type but the 16-bit ones.

    Raises:
        ValueError: If the shape is no image's, or the values leave their range open.
    """
    is_tensor = not isinstance(image, np.ndarray)
    image = as_array(image)
    if image.ndim == 2 and image.size:
        return _values(image[..., None])
    ends = (0, -1) if is_tensor else (-1, 0)
    axes = [axis for axis in ends if image.ndim == 3 and image.shape[axis] in _CHANNELS]
    if not (axes and image.size):
        raise ValueError(
            "An image is (H, W), an (H, W, C) array or a (C, H, W) tensor, with 1, 3 or 4 "
            f"channels; got {image.shape}. Give several as a list."
        )
    return _values(np.moveaxis(image, axes[0], -1))


def as_array(values: Any) -> np.ndarray:
    """Return an array as it is, and a tensor's values. NumPy has no bf16, so floats are fp32."""
    if isinstance(values, np.ndarray):
        return values
    return (values.float() if values.is_floating_point() else values).detach().cpu().numpy()


def is_16_bit(image: Any) -> bool:
    return "int16" in getattr(image.dtype, "name", str(image.dtype))


def _values(pixels: np.ndarray) -> np.ndarray:
    if pixels.dtype == np.uint8 or is_16_bit(pixels):
        return pixels
    low, high = pixels.min(), pixels.max()
    if pixels.dtype.kind in "bf" and -1e-3 <= low <= high <= 1.001:  # resizing rounds past the ends
        return (pixels * np.float32(255)).round().astype(np.uint8)
    if 0 <= low <= high <= 255 and ((whole := pixels.astype(np.uint8)) == pixels).all():
        return whole
    raise ValueError(
        f"An image of {pixels.dtype} from {low:g} to {high:g} does not say what is black and "
        "white. Give uint8, uint16 or floats from 0 to 1, without normalisation."
    )
