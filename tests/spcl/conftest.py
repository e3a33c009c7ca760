import numpy as np
import pytest
import timm
import torch

from tests.helpers import GOLDEN, make_runner
from tests.spcl.small import BEYOND, TINY_BACKBONE, USL, quick


@pytest.fixture(scope="session")
def golden():
    return {key: torch.from_numpy(value) for key, value in np.load(GOLDEN / "spcl.npz").items()}


@pytest.fixture(scope="session")
def spcl_run(tmp_path_factory, people):
    folder = tmp_path_factory.mktemp("run")
    make_runner(USL, folder, quick(people, **BEYOND)).train()
    return folder


@pytest.fixture(scope="session")
def tiny_weights(tmp_path_factory):
    """A file of stand-in pre-trained weights for ``TINY_BACKBONE``."""
    path = tmp_path_factory.mktemp("tiny") / "weights.pth"
    torch.manual_seed(0)
    torch.save(timm.create_model(TINY_BACKBONE, num_classes=0).state_dict(), path)
    return str(path)
