"""Weights and episodes that follow from names and shapes alone, for comparison with other code."""

import zlib

import numpy as np
import torch


def seeded_weights(shapes):
    """Fill a state dict so that activations stay of order one through the whole network."""
    state = {}
    for key, shape in shapes.items():
        rng = np.random.default_rng(zlib.crc32(key.encode()))
        noise = torch.as_tensor(2 * rng.random(shape, np.float32) - 1)
        if key.endswith("num_batches_tracked"):
            state[key] = torch.tensor(0)
        elif len(shape) > 1:
            state[key] = noise * (6 / noise[0].numel()) ** 0.5
        elif key.endswith(("weight", "running_var")):
            state[key] = (0.2 if key.endswith("bn3.weight") else 0.9) + 0.1 * noise
        else:
            state[key] = 0.1 * noise
    return state


def seeded_episodes(shots, size=65):
    """Return two episodes' images (2, 1 + shots, 3, size, size) and masks, query first."""
    rng = np.random.default_rng(shots)
    contrast = rng.uniform(0.3, 2, (2, 1 + shots, 3, 1, 1))
    images = contrast * (2 * rng.random((2, 1 + shots, 3, size, size)) - 1)
    masks = np.zeros((2, 1 + shots, size, size), np.int64)
    for mask in masks.reshape(-1, size, size):
        top, left = rng.integers(0, size // 2, 2)
        mask[top : top + 30, left : left + 25] = 1
        mask[-5:] = 255
    return torch.from_numpy(images).float(), torch.from_numpy(masks)
