import pytest
import torch
from timm.layers import DropPath
from torch.testing import assert_close

from benchmarks.reference_convmae import sincos
from mmext_mrmae.core.arch import ARCHS
from mmext_mrmae.core.encoder import ConvViT
from tests.mrmae.small import ARCH


@pytest.mark.parametrize(
    ("name", "millions"),
    [("small", 21.9), ("base", 84.6), ("large", 322.0), ("huge", 679.5), ("vit-base", 85.8)],
)
def test_parameter_counts(name, millions):
    with torch.device("meta"):
        count = sum(p.numel() for p in ConvViT(name).parameters())
    count += 2 * ARCHS[name].widths[-1]  # published counts include the final norm
    assert round(count / 1e6, 1) == millions
    assert name != "base" or count == 84_605_824


def test_any_divisible_size_works_and_another_names_the_multiple():
    backbone = ConvViT(ARCH, img_size=64)
    shapes = [tuple(x.shape) for x in backbone(torch.randn(2, 3, 96, 160))]
    assert shapes == [(2, 8, 24, 40), (2, 12, 12, 20), (2, 16, 6, 10)]
    with pytest.raises(ValueError, match=r"multiples of 16.*100x96"):
        backbone(torch.randn(1, 3, 100, 96))


def test_position_table_of_a_rectangle():
    assert_close(ConvViT(ARCH, img_size=(48, 80)).pos_embed.data, sincos(3, 5, 16))


def test_out_indices():
    whole, images = ConvViT(ARCH), torch.randn(1, 3, 32, 32)
    part = ConvViT(ARCH, out_indices=(0, -1))
    part.load_state_dict(whole.state_dict())
    assert_close(part(images), whole(images)[::2])


@pytest.mark.parametrize(
    ("frozen", "trainable"),
    [
        (1, {"patch_embed2", "blocks2", "patch_embed3", "patch_embed4", "pos_embed", "blocks3"}),
        (2, {"patch_embed3", "patch_embed4", "pos_embed", "blocks3"}),
        (3, set()),
    ],
)
def test_frozen_stages_neither_train_nor_drop_paths(frozen, trainable):
    backbone = ConvViT(ARCH, frozen_stages=frozen, drop_path_rate=0.9).train()
    assert {n.split(".")[0] for n, p in backbone.named_parameters() if p.requires_grad} == trainable
    images = torch.randn(8, 3, 32, 32)
    assert_close(backbone(images)[:frozen], backbone(images)[:frozen])


def test_drop_path_rises_over_all_blocks():
    modules = ConvViT(ARCH, drop_path_rate=0.5).modules()
    rates = [module.drop_prob for module in modules if isinstance(module, DropPath)]
    assert rates == pytest.approx([0, 0.1, 0.2, 0.3, 0.4, 0.5])


def test_with_cp_keeps_gradients_under_drop_path():
    gradients = []
    for with_cp in (False, True):
        torch.manual_seed(0)
        backbone = ConvViT(ARCH, drop_path_rate=0.5, with_cp=with_cp)
        backbone(torch.randn(4, 3, 32, 32))[-1].square().mean().backward()
        gradients.append([p.grad for p in backbone.parameters()])
    assert_close(*gradients)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (dict(arch="giant"), "Unknown arch 'giant'.*base"),
        (dict(arch={**ARCH, "num_heads": 3}), "16 with 3 heads"),
        (dict(arch={**ARCH, "depths": (1, 1)}), "depths needs"),
        (dict(arch=ARCH, img_size=100), "multiples of 16"),
        (dict(arch=ARCH, out_indices=(3,)), "out_indices"),
        (dict(arch=ARCH, frozen_stages=4), "frozen_stages"),
    ],
)
def test_bad_arguments_name_the_cause(arguments, cause):
    with pytest.raises(ValueError, match=cause):
        ConvViT(**arguments)


def test_fp32_gradients_through_every_stage_equal_the_fp64_ones():
    backbone, images = ConvViT(ARCH, 64), torch.randn(2, 3, 64, 64)
    upstream = [torch.randn_like(stage) for stage in backbone(images)]
    gradients = []
    for dtype in (torch.float32, torch.float64):
        stages = backbone.to(dtype)(images.to(dtype))
        found = torch.autograd.grad(stages, backbone.parameters(), [g.to(dtype) for g in upstream])
        gradients.append(torch.cat([g.flatten().float() for g in found]))
    assert (gradients[0] - gradients[1]).norm() < 1e-4 * gradients[1].norm()
