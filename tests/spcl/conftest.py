import numpy as np
import pytest
import torch

from mmext.demo.people import write_market_layout
from tests.helpers import GOLDEN


@pytest.fixture(scope="session")
def golden():
    return {key: torch.from_numpy(value) for key, value in np.load(GOLDEN / "spcl.npz").items()}


@pytest.fixture(scope="session")
def people(tmp_path_factory):
    """A source and a target of 6 identities, with 24 and 48 training pictures."""
    root = tmp_path_factory.mktemp("people")
    write_market_layout(root / "PersonX", site=1, identities=6, views=1)
    write_market_layout(root / "Market-1501-v15.09.15", site=2, identities=6, views=2)
    return root
