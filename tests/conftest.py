import pytest
import torch

from mmext.demo.shapes import write_class_folders


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)


@pytest.fixture(scope="session")
def shapes(tmp_path_factory):
    """Six classes, with 4 training and 2 validation pictures each."""
    root = tmp_path_factory.mktemp("shapes")
    write_class_folders(root, train=4, val=2, size=72)
    return root
