"""Which 16-bit values are shown as black and as white.

A file does not say how many of its 16 bits the camera used, so that is told from a whole set.
"""

import numpy as np

ValueRange = tuple[int, int]
"""The values that become 0 and 255."""

FULL: ValueRange = (0, 2**16 - 1)

_VALUES = np.arange(-(2**15), 2**16)  # those of signed and of unsigned files
_CHUNK = 2**22
_STUCK = 1e-3  # the share of the pixels, at each end, that may be a sensor's faults
_CLIPPED = 0.1


def count_values(pixels: np.ndarray) -> np.ndarray:
    """Return a histogram of (H, W, C) pixels without their alpha. Those of a set add up."""
    colours = pixels[..., : 1 if pixels.shape[2] < 3 else 3]
    parts = np.array_split(colours, colours.size // _CHUNK + 1)
    bins = (part.ravel().astype(np.intp) - _VALUES[0] for part in parts)
    return np.sum([np.bincount(part, minlength=len(_VALUES)) for part in bins], 0)


def used_range(counts: np.ndarray) -> ValueRange:
    """Return the range of the bit depth that holds the values.

    Values that fill under a quarter of it, as thermal counts do, get their own range instead.
    """
    if not (_VALUES[counts > 0] % 257).any():  # 8 bits, widened
        return FULL
    low, high = _extremes(counts)
    bits = max(high.bit_length(), 8)
    bits += bits % 2 and high >> (bits - 8) < 255  # odd depths are rare, so one must reach white
    if low >= 0 and (bits == 8 or high - low >= 2**bits // 4):
        return 0, 2**bits - 1
    return low, max(high, low + 255)


def continued_range(trained: ValueRange, counts: np.ndarray) -> ValueRange:
    """Return the range for further images of a model that was trained with ``trained``.

    Raises:
        ValueError: If they would be mostly clipped, or nearly black, and so may be another kind.
    """
    own = used_range(counts)
    clipped = counts[_VALUES.clip(*trained) != _VALUES].sum() > _CLIPPED * counts.sum()
    if clipped or (trained == FULL and own[1] < 2**12):
        low, high = _extremes(counts)
        raise ValueError(
            f"These 16-bit images hold {low} to {high}, but training showed {trained[0]} as black "
            f"and {trained[1]} as white. Set value_range={trained[0]},{trained[1]} in "
            f"--cfg-options to read them like that, or value_range={own[0]},{own[1]} if they "
            "have a scale of their own."
        )
    return trained


def to_8_bits(pixels: np.ndarray, value_range: ValueRange) -> np.ndarray:
    """Scale (H, W, C) pixels, clipping what lies outside the range. Alpha keeps its own."""
    low, high = value_range
    levels = ((_VALUES - low) * 256 // (high + 1 - low)).clip(0, 255).astype(np.uint8)
    scaled = np.roll(levels, _VALUES[0])[pixels]  # negative values index from the end
    if pixels.shape[2] in (2, 4):
        scaled[..., -1] = pixels[..., -1] >> 8
    return scaled


def _extremes(counts: np.ndarray) -> ValueRange:
    """Return the lowest and highest value, without stuck pixels that lie far from all others."""
    used = _VALUES[counts > 0]
    below = counts[counts > 0].cumsum()
    spare = int(_STUCK * below[-1])
    first, last = np.searchsorted(below, [spare + 1, below[-1] - spare])
    gaps = np.diff(used, prepend=used[0]) > max(used[last] - used[first], 1024)
    groups = gaps.cumsum()
    kept = used[groups == groups[first]]
    return int(kept[0]), int(kept[-1])
