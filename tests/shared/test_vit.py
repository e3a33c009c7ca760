"""The ViT backbone against timm's own forward pass."""

import pytest
import timm
import torch
from timm.data import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD
from torch.testing import assert_close
from torchvision.transforms.functional import normalize

from mmext.backbones.embedding import ClassTokenViT
from mmext.backbones.vit import ViTBackbone
from mmext.io.onnx import export_onnx
from mmext_spcl.core.network import EmbeddingNeck
from mmext_svf.core.backbones import FewShotViT
from tests.mrmae.small import VIT_SIZES


@pytest.mark.parametrize(
    "name",
    [
        "vit_small_patch16_224.dino",
        "vit_small_patch14_dinov2.lvd142m",
        "vit_small_patch14_reg4_dinov2.lvd142m",
        "vit_base_patch16_clip_quickgelu_224.openai",
    ],
)
def test_it_loads_a_file_and_gives_timms_tokens(tmp_path, name):
    vit = timm.create_model(name, num_classes=0, dynamic_img_size=True, **VIT_SIZES).eval()
    for parameter in vit.parameters():
        torch.nn.init.normal_(parameter, std=0.3)
    torch.save(vit.state_dict(), tmp_path / "vit.pth")
    ours = ViTBackbone(name, str(tmp_path / "vit.pth"), **VIT_SIZES).eval()
    ours.init_weights()

    patch = vit.patch_embed.patch_size[0]
    rgb = torch.rand(2, 3, 5 * patch, 3 * patch)
    expected = vit.forward_features(normalize(rgb, *map(vit.pretrained_cfg.get, ("mean", "std"))))
    ((token, maps),) = ours.encode(
        normalize(rgb, IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD), [-1]
    )
    assert_close(token, expected[:, 0], rtol=1e-3, atol=1e-4)
    assert_close(maps, expected[:, -15:].mT.reshape(2, -1, 5, 3), rtol=1e-3, atol=1e-4)


def test_it_exports(tmp_path):
    backbone = ClassTokenViT("vit_small_patch14_reg4_dinov2.lvd142m", False, **VIT_SIZES)
    embedder = torch.nn.Sequential(backbone, EmbeddingNeck(24)).eval()
    inputs = dict(images=torch.randn(5, 3, 64, 32))
    assert export_onnx(embedder, inputs, "features", tmp_path / "a.onnx", {}) < 1e-3


def test_few_shot_maps_span_the_image_from_corner_to_corner():
    backbone = FewShotViT(out_indices=(-1,), pretrained=False, **VIT_SIZES).eval()
    images = torch.randn(1, 3, 45, 70)  # 3 x 5 patches after resizing
    ((_, patches),), (maps,) = backbone.encode(images, [-1]), backbone(images)
    assert maps.shape[2:] == (7, 11)
    assert_close(maps[..., 1::2, 1::2], patches)
