import open_clip
import pytest
import timm
import torch
from torch import nn
from torch.nn import functional as F
from torch.testing import assert_close
from torchvision.transforms.functional import normalize

from mmext_mrmae.core.clip_teacher import ClipTeacher
from mmext_mrmae.core.timm_teacher import TimmTeacher
from tests.mrmae.small import CLIP_SIZES, VIT_SIZES

ROUNDING = 1e-3  # in fp32, the libraries' own tokens are up to 3e-4 from their fp64 ones
CLIP_STATISTICS = (0.48145466, 0.4578275, 0.40821073), (0.26862954, 0.26130258, 0.27577711)
IMAGENET_STATISTICS = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


@torch.no_grad()
def check_against_open_clip(teacher, visual, size, statistics=CLIP_STATISTICS):
    rgb, last, seen = torch.rand(2, 3, size, size), visual.transformer.resblocks[-1], []
    last.ln_1.register_forward_hook(lambda _, __, output: seen.append(output))
    visual.output_tokens = True
    _, tokens = visual.eval()(normalize(rgb, *statistics))
    attention = nn.MultiheadAttention(tokens.shape[2], last.attn.num_heads, batch_first=True)
    attention.load_state_dict(last.attn.state_dict())
    row = attention(seen[0], seen[0], seen[0])[1][:, 0, 1:]

    output = teacher.eval()(rgb, (size // 16,) * 2)
    assert_close(output.tokens, tokens, rtol=0, atol=ROUNDING)
    assert_close(output.attention, row / row.sum(1, keepdim=True))


@torch.no_grad()
def check_against_timm(teacher, vit, statistics):
    rgb, last, seen = torch.rand(2, 3, 224, 224), vit.blocks[-1].attn, []
    last.fused_attn = False
    last.attn_drop.register_forward_hook(lambda _, __, output: seen.append(output))
    patches = vit.patch_embed.num_patches
    tokens = vit.eval().forward_features(normalize(rgb, *statistics))[:, -patches:]
    row = seen[0].mean(1)[:, 0, -patches:]

    output = teacher.eval()(rgb, vit.patch_embed.grid_size)
    assert_close(output.tokens, tokens, rtol=0, atol=ROUNDING)
    assert_close(output.attention, row / row.sum(1, keepdim=True))


def test_the_default_teacher_is_openai_clip_with_quick_gelu():
    reference = open_clip.create_model("ViT-B-16-quickgelu", "openai").visual
    check_against_open_clip(ClipTeacher(), reference, 224)


def test_dino_from_the_hub():
    name = "vit_small_patch16_224.dino"
    reference = timm.create_model(name, pretrained=True)
    check_against_timm(TimmTeacher(name), reference, IMAGENET_STATISTICS)


@pytest.mark.parametrize(
    ("name", "tag", "reference", "statistics"),
    [
        ("ViT-B-16", "openai", "ViT-B-16-quickgelu", CLIP_STATISTICS),
        ("ViT-B-16", None, "ViT-B-16", CLIP_STATISTICS),
        ("ViT-L-14", "laion2b_s32b_b82k", "ViT-L-14", ((0.5,) * 3,) * 2),
    ],
)
def test_a_local_clip_keeps_its_tags_activation_and_statistics(
    clip_args, name, tag, reference, statistics
):
    model = open_clip.create_model(reference, clip_args["checkpoint"], **CLIP_SIZES)
    check_against_open_clip(ClipTeacher(name, tag, **clip_args), model.visual, 64, statistics)


@pytest.mark.parametrize(
    ("name", "reference", "statistics"),
    [
        (
            "vit_base_patch16_clip_224.openai",
            "vit_base_patch16_clip_quickgelu_224",
            CLIP_STATISTICS,
        ),
        ("vit_base_patch16_224.augreg_in21k", "vit_base_patch16_224", ((0.5,) * 3,) * 2),
        (
            "vit_small_patch14_reg4_dinov2.lvd142m",
            "vit_small_patch14_reg4_dinov2",
            IMAGENET_STATISTICS,
        ),
    ],
)
def test_a_local_timm_model_keeps_its_tags_activation_and_statistics(
    tmp_path, name, reference, statistics
):
    sizes = dict(VIT_SIZES, img_size=224)
    vit = timm.create_model(reference, num_classes=0, **sizes)
    for parameter in vit.parameters():
        nn.init.normal_(parameter, std=0.3)
    torch.save(vit.state_dict(), tmp_path / "vit.pth")
    check_against_timm(TimmTeacher(name, tmp_path / "vit.pth", model_kwargs=sizes), vit, statistics)


def test_projected_tokens(clip, clip_args):
    rgb = torch.rand(1, 3, 64, 64)
    projected = ClipTeacher(projected=True, **clip_args)
    assert projected.width == 12
    assert_close(projected(rgb, (4, 4)).tokens, clip(rgb, (4, 4)).tokens @ clip.visual.proj.data)


@pytest.mark.parametrize("input_size", [None, (64, 128)])
@pytest.mark.parametrize("grid", [(2, 4), (8, 16)])
def test_tokens_land_on_the_students_grid(clip_args, dino_args, grid, input_size):
    rgb = torch.rand(1, 3, 64, 128)
    marked = rgb.clone()
    marked[..., 32:, 64:96] = torch.tensor([1.0, 0, 0]).view(3, 1, 1)
    inside = F.adaptive_avg_pool2d((marked != rgb).float(), grid)[0, 0].flatten() > 0.5
    for kind, arguments in ((ClipTeacher, clip_args), (TimmTeacher, dino_args)):
        teacher = kind(input_size=input_size, **arguments)
        before, after = teacher(rgb, grid), teacher(marked, grid)
        change = (after.tokens - before.tokens)[0].norm(dim=1)
        assert inside[change.argmax()]
        assert change[inside].mean() > 2 * change[~inside].mean()
        assert_close(after.attention.sum(), torch.tensor(1.0))


@pytest.mark.parametrize(
    ("kind", "arguments", "cause"),
    [
        (ClipTeacher, dict(name="ViT-B-17"), "Unknown CLIP teacher 'ViT-B-17'"),
        (ClipTeacher, dict(pretrained="opnai"), "Unknown pretrained tag 'opnai'.*openai"),
        (ClipTeacher, dict(pretrained=None), "needs weights"),
        (ClipTeacher, dict(checkpoint="absent.pt"), r"No checkpoint at absent\.pt"),
        (TimmTeacher, dict(name="dino"), "Unknown timm model 'dino'"),
        (TimmTeacher, dict(name="vit_base_patch16_224"), r"vit_base_patch16_224\.dino"),
        (TimmTeacher, dict(name="resnet18.tv_in1k"), "plain ViT"),
    ],
)
def test_bad_teachers_name_the_cause(kind, arguments, cause):
    with pytest.raises((ValueError, FileNotFoundError), match=cause):
        kind(**arguments)
