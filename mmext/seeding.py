"""Randomness that depends on a given seed alone."""

import random
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np
import torch


class Draw(int):
    """An index as a training sampler yields it. Any data set takes it as the plain number.

    Attributes:
        seed: Alone decides the augmentation, which is thus the same for any number of workers
            and after a resume.
        peers: The index at this place of the batch in each process, if the sampler knows them.
    """

    seed: int
    peers: list[int]

    def __new__(cls, index: int, seed: int = 0, peers: Sequence[int] = ()) -> "Draw":
        draw = super().__new__(cls, index)
        draw.seed, draw.peers = seed, list(peers)
        return draw


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Seed the global CPU generators, from which transforms draw, and then put them back."""
    states = random.getstate(), np.random.get_state(), torch.get_rng_state()
    random.seed(seed)
    np.random.seed(seed)
    torch.default_generator.manual_seed(seed)
    try:
        yield
    finally:
        random.setstate(states[0])
        np.random.set_state(states[1])
        torch.set_rng_state(states[2])
