import pytest
import timm
import torch

from mmext_mrmae.core.clip_teacher import ClipTeacher
from mmext_mrmae.core.timm_teacher import TimmTeacher
from tests.helpers import make_runner
from tests.mrmae.small import PRETRAIN, VIT_SIZES


@pytest.fixture(scope="session")
def dino_args(tmp_path_factory):
    path = tmp_path_factory.mktemp("teacher") / "dino.pth"
    torch.manual_seed(2)
    vit = timm.create_model("vit_base_patch16_224", num_classes=0, **VIT_SIZES)
    for block in vit.blocks:  # so that attention is not almost uniform
        torch.nn.init.normal_(block.attn.qkv.weight, std=0.3)
    torch.save(vit.state_dict(), path)
    return dict(checkpoint=str(path), model_kwargs=VIT_SIZES)


@pytest.fixture
def clip(clip_args):
    return ClipTeacher(**clip_args).eval()


@pytest.fixture
def dino(dino_args):
    return TimmTeacher(**dino_args).eval()


@pytest.fixture(scope="session")
def quick(shapes, clip_args):
    """Overrides for one epoch of the CPU pre-training config."""
    return {"data_root": str(shapes), "model.teachers.clip": clip_args, "train_cfg.max_epochs": 1}


@pytest.fixture(scope="session")
def pretrained(tmp_path_factory, quick):
    """The work directory of a finished pre-training run."""
    work_dir = tmp_path_factory.mktemp("pretrained")
    make_runner(PRETRAIN, work_dir, quick).train()
    return work_dir
