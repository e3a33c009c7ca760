"""ConvMAE through timm's own entry points."""

import pytest
import timm
import torch
from torch.nn import functional as F
from torch.testing import assert_close

from mmext.io.weights import read_weights
from mmext_mrmae import load_backbone
from tests.helpers import GOLDEN

AUTHORS = GOLDEN / "convmae.pth"


@pytest.fixture(scope="module")
def reference():
    return load_backbone(AUTHORS)


def create(reference, **kwargs):
    size = [side * reference.arch.stride for side in reference.grid]
    return timm.create_model("convmae_base", arch=reference.arch, img_size=size, **kwargs).eval()


def test_the_sizes_are_listed_and_have_no_published_weights():
    sizes = ("base", "huge", "large", "small", "tiny")
    assert timm.list_models("convmae*") == [f"convmae_{size}" for size in sizes]
    model = timm.create_model("convmae_tiny", features_only=True)
    assert model.feature_info.channels() == [32, 64, 128]
    assert model.feature_info.reduction() == [4, 8, 16]
    assert timm.create_model("convmae_tiny")(torch.rand(1, 3, 32, 32)).shape == (1, 1000)
    with pytest.raises(RuntimeError, match="No pretrained weights exist"):
        timm.create_model("convmae_tiny", pretrained=True)


def test_features_from_a_checkpoint(reference):
    model = create(reference, features_only=True, out_indices=(0, 2), checkpoint_path=AUTHORS)
    images = torch.rand(1, 3, 32, 64)
    assert_close(model(images), list(reference(images)[::2]))
    assert model.feature_info.reduction() == [4, 16]


def test_a_new_head_needs_pretrained_and_a_whole_model_loads_strictly(reference, tmp_path):
    with pytest.raises(RuntimeError, match=r"Missing key.*head\.weight"):
        create(reference, num_classes=3, checkpoint_path=AUTHORS)
    file = dict(file=str(AUTHORS))
    model = create(reference, num_classes=3, pretrained=True, pretrained_cfg_overlay=file)
    images = torch.rand(1, 3, 32, 32)
    assert_close(model.forward_features(images), reference(images)[-1])
    torch.save(model.state_dict(), tmp_path / "a.pth")
    assert_close(
        create(reference, num_classes=3, checkpoint_path=tmp_path / "a.pth")(images), model(images)
    )


@pytest.mark.parametrize(
    "names", [("", "fc_norm", "head"), ("backbone.", "neck.fc_norm", "head.fc")]
)
def test_a_classifiers_file_keeps_its_head(reference, tmp_path, names):
    prefix, norm, head = names
    width = reference.channels[-1]
    scale, shift, weight, bias = (torch.randn(*s) for s in ([width], [width], [3, width], [3]))
    state = {prefix + key: value for key, value in read_weights(AUTHORS).items()}
    state |= {f"{norm}.weight": scale, f"{norm}.bias": shift}
    torch.save(state | {f"{head}.weight": weight, f"{head}.bias": bias}, tmp_path / "a.pth")
    images = torch.rand(1, 3, 32, 32)
    pooled = F.layer_norm(reference(images)[-1].mean((2, 3)), [width], scale, shift, 1e-6)
    model = create(reference, num_classes=3, checkpoint_path=tmp_path / "a.pth")
    assert_close(model(images), F.linear(pooled, weight, bias))
