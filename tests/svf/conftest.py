import pytest
import torch

from mmext.demo.scenes import write_masks
from mmext_svf.core.backbones import DilatedResNet
from tests.svf.small import RESNET


@pytest.fixture(scope="session")
def scenes(tmp_path_factory):
    """Twelve classes in four folds; each is in 2 training and 4 validation pictures."""
    root = tmp_path_factory.mktemp("scenes")
    write_masks(root, train=12, val=24, height=24)
    return root


@pytest.fixture(scope="session")
def imagenet(tmp_path_factory):
    """A file of stand-in pre-trained weights for the small ResNet."""
    path = tmp_path_factory.mktemp("imagenet") / "resnet.pth"
    torch.manual_seed(0)
    torch.save(DilatedResNet(**RESNET, zero_init_last=False).state_dict(), path)
    return str(path)
