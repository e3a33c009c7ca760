import numpy as np
import pytest
import torch

from tests.helpers import GOLDEN


@pytest.fixture(scope="session")
def golden():
    return {key: torch.from_numpy(value) for key, value in np.load(GOLDEN / "spcl.npz").items()}
