"""The backbone factory, against timm's and open_clip's own models."""

import open_clip
import pytest
import timm
import torch
from huggingface_hub import hf_hub_download
from mmengine import Config
from safetensors.torch import load_file
from torch.testing import assert_close
from torchvision.transforms.functional import normalize

from mmext.backbones.base import IMAGENET_MEAN, IMAGENET_STD
from mmext.backbones.declared import declared_backbone
from mmext.backbones.factory import create_model
from mmext.backbones.general import MapBackbone
from mmext.io.checkpoints import read_checkpoint, stored_config
from mmext.io.weights import WeightMismatchError, read_weights
from mmext_spcl.apis import ReIDInferencer
from mmext_spcl.core.network import BACKBONES as REID
from mmext_svf.core.backbones import BACKBONES as FEW_SHOT
from tests.helpers import assert_same_tensors, make_runner
from tests.mrmae.small import ARCH, CLIP_SIZES
from tests.spcl import small as spcl
from tests.svf import small as svf

GENERAL = "PretrainedBackbone"
SMALL = dict(
    convnext=dict(name="convnext_base.clip_laion2b", dims=(8, 8, 16, 24), depths=(1, 1, 1, 1)),
    swin=dict(
        name="swin_tiny_patch4_window7_224.ms_in1k",
        embed_dim=4,
        depths=(1, 2, 1, 1),
        num_heads=(1, 1, 1, 1),
    ),
    fused_bn=dict(name="test_efficientnet.r160_in1k"),
    padded=dict(name="test_resnet.r160_in1k"),
    clip=dict(name="ViT-B-16.openai", img_size=64, embed_dim=32, depth=4, num_heads=2),
)


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    """Each small model as its own library builds it, and the arguments that load its file."""
    torch.manual_seed(0)
    found = {}
    for kind, arguments in SMALL.items():
        sizes = {key: value for key, value in arguments.items() if key != "name"}
        if kind == "clip":
            clip = dict(CLIP_SIZES, vision_cfg=dict(CLIP_SIZES["vision_cfg"], layers=4))
            model = open_clip.create_model("ViT-B-16-quickgelu", **clip)
        else:
            model = timm.create_model(arguments["name"], **sizes)
        for parameter in model.parameters():
            parameter.data += 0.1 * torch.randn_like(parameter)
        path = tmp_path_factory.mktemp(kind) / "weights.pth"
        torch.save(model.state_dict(), path)
        found[kind] = model.eval(), dict(arguments, pretrained=str(path))
    return found


def loaded(backbone):
    assert not backbone.is_loaded
    backbone.init_weights()
    assert backbone.is_loaded
    return backbone.eval()


def as_imagenet(rgb):
    return normalize(rgb, IMAGENET_MEAN, IMAGENET_STD)


@pytest.mark.parametrize(
    ("kind", "side"), [("convnext", 64), ("swin", 224), ("fused_bn", 65), ("padded", 65)]
)
@torch.no_grad()
def test_maps_and_embeddings_are_timms_in_the_models_own_normalisation(models, kind, side):
    model, arguments = models[kind]
    rgb, statistics = torch.rand(2, 3, side, side), [model.default_cfg[k] for k in ("mean", "std")]
    maps = loaded(MapBackbone(**arguments))
    expected = model.forward_intermediates(normalize(rgb, *statistics), 3, intermediates_only=True)
    assert_close(maps(as_imagenet(rgb)), expected, rtol=1e-3, atol=1e-4)
    assert [maps.mean, maps.std] == statistics
    assert maps.spans_corners == (side == 65)

    rgb = rgb[..., : side // 32 * 32, : side // 32 * 32]
    expected = model.forward_head(model.forward_features(normalize(rgb, *statistics)), True)
    (found,) = loaded(REID[GENERAL](**arguments))(as_imagenet(rgb))
    assert_close(found, expected, rtol=1e-3, atol=1e-4)


@torch.no_grad()
def test_a_clip_tower_is_open_clips(models):
    model, arguments = models["clip"]
    rgb = torch.rand(2, 3, 64, 64)
    model.visual.proj = None
    expected = model.visual(
        normalize(rgb, open_clip.OPENAI_DATASET_MEAN, open_clip.OPENAI_DATASET_STD)
    )
    (found,) = loaded(REID[GENERAL](**arguments))(as_imagenet(rgb))
    assert_close(found, expected, rtol=1e-3, atol=1e-4)


def test_a_towers_sizes_come_from_open_clip():
    with torch.device("meta"):
        ours = create_model("ViT-B-16-plus-240.laion400m_e32")
    assert ours.pos_embed.shape == (1, 15 * 15 + 1, 896)
    assert (len(ours.blocks), ours.blocks[0].attn.num_heads) == (12, 14)


@pytest.mark.parametrize(
    ("kind", "arguments", "extra"),
    [
        (FEW_SHOT["FewShotResNet"], svf.RESNET, 1),
        (FEW_SHOT["FewShotVGG"], {}, 1),
        *((FEW_SHOT[GENERAL], SMALL[kind], 1) for kind in SMALL),
        (REID["ReIDResNet"], dict(name="resnet18"), 0),
        (declared_backbone("mmpretrain.ConvMAE"), dict(arch=ARCH, out_indices=(0, -1)), 0),
    ],
)
@torch.no_grad()
def test_channels_and_strides_describe_the_outputs(kind, arguments, extra):
    backbone = kind(**arguments).eval()
    found = [tuple(x.shape[1:]) for x in backbone(torch.zeros(1, 3, 64 + extra, 32 + extra))]
    assert found == [
        (channels, 64 // stride + extra, 32 // stride + extra)
        for channels, stride in zip(backbone.channels, backbone.strides, strict=True)
    ]


def test_no_edge_of_the_image_is_dropped(models):
    backbone = loaded(FEW_SHOT[GENERAL](**models["convnext"][1]))
    images = torch.rand(1, 3, 59, 59, requires_grad=True)  # timm alone would see 32 x 32 of it
    backbone(images)[-1].square().sum().backward()
    assert images.grad.abs().sum(1).all()


def test_only_a_complete_load_counts():
    backbone = FEW_SHOT["FewShotResNet"](pretrained=False, **svf.RESNET)
    model = torch.nn.Sequential(torch.nn.Linear(1, 1), backbone)
    state = backbone.state_dict(prefix="1.")
    backbone.init_weights()
    model.load_state_dict({k: v for k, v in state.items() if "layer4" not in k}, strict=False)
    with pytest.raises(RuntimeError, match="size mismatch"):
        model.load_state_dict({**state, "1.bn1.bias": torch.ones(1)}, strict=False)
    assert not backbone.is_loaded
    model.load_state_dict(state, strict=False)
    assert backbone.is_loaded


@pytest.mark.parametrize("depths", [(1, 1, 2, 1), (1, 1, 1, 1)])
def test_a_file_of_another_depth_is_refused(tmp_path, depths):
    other = dict(SMALL["convnext"], depths=(1, 1, 3 - depths[2], 1))
    torch.save(create_model(**other).state_dict(), tmp_path / "a.pth")
    arguments = dict(SMALL["convnext"], depths=depths, pretrained=tmp_path / "a.pth")
    with pytest.raises(WeightMismatchError, match=r"stages\.2\.blocks\.1"):
        FEW_SHOT[GENERAL](**arguments).init_weights()


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("convnext_tiny", r"Give one of .*convnext_tiny\.fb_in1k"),
        ("ViT-B-16", "Unknown pretrained tag.*openai"),
        ("coca_ViT-B-32.laion2b_s13b_b90k", "no equal of the image tower"),
        ("local-dir:folder", "Unknown timm model"),
        ("folder/test_resnet.r160_in1k", "Unknown timm model"),
    ],
)
def test_a_name_comes_from_the_libraries_lists(name, cause):
    with pytest.raises(ValueError, match=cause):
        REID[GENERAL](name)


def test_a_file_on_the_hub():
    expected = load_file(hf_hub_download("timm/resnet18.tv_in1k", "model.safetensors"))
    assert_same_tensors(read_weights("hf://timm/resnet18.tv_in1k/model.safetensors"), expected)
    with pytest.raises(ValueError, match="OWNER/REPOSITORY/FILE"):
        read_weights("hf://timm/resnet18.tv_in1k")


def few_shot_runner(folder, scenes, arguments, **changes):
    options = svf.quick(svf.OWN, scenes, None, size=65, **changes)
    options["model"]["backbone"]["backbone"] = dict(arguments, type=GENERAL, _delete_=True)
    options["model"]["decode_head"]["in_channels"] = FEW_SHOT[GENERAL](**arguments).channels
    options["train_dataloader.batch_size"] = 8
    return make_runner(svf.OWN, folder, options)


@pytest.mark.parametrize("kind", ["convnext", "swin", "clip"])
def test_svf_tunes_it(tmp_path, scenes, models, kind):
    arguments, changes = models[kind][1], {}
    if kind == "clip":  # a ViT has no stages
        with pytest.raises(ValueError, match="With stages="):
            few_shot_runner(tmp_path, scenes, arguments)
        changes["model.backbone.tuning.stages"] = None
    state = few_shot_runner(tmp_path, scenes, arguments, **changes).train().backbone.state_dict()
    moved = [
        key
        for key in state
        if key.endswith(".S") and not torch.equal(state[key], state[f"{key[:-1]}initial"])
    ]
    groups = {key.partition(".")[0] for key in moved}
    assert groups >= {"blocks"} if kind == "clip" else groups == {"layer3", "layer4"}


def test_swins_last_stage_takes_channels_first(models):
    backbone = loaded(MapBackbone(**models["swin"][1]))
    _, f3, f4 = backbone(torch.rand(1, 3, 64, 96))
    assert f3.shape == (1, 16, 4, 6)
    assert_close(backbone.layer4(f3), f4)


def reid_runner(folder, people, arguments, **neck):
    options = spcl.quick(people)
    options["model"]["backbone"] = dict(arguments, type=GENERAL, _delete_=True)
    options["model"]["neck"] = dict(in_channels=REID[GENERAL](**arguments).channels[0], **neck)
    return make_runner(spcl.UDA, folder, options)


@pytest.mark.parametrize("kind", ["convnext", "swin", "clip", "fused_bn"])
def test_spcl_trains_it_and_the_run_serves_again(tmp_path, people, models, kind):
    arguments = models[kind][1]
    trained = reid_runner(tmp_path, people, arguments).train().cpu().eval()
    start = loaded(REID[GENERAL](**arguments))
    again = loaded(REID[GENERAL](**dict(arguments, pretrained=tmp_path)))
    images = torch.randn(2, 3, 32, 16)
    assert_close(again(images), trained.backbone(images))
    assert not torch.allclose(start(images)[0], again(images)[0])
    embedding = ReIDInferencer(tmp_path)(next(people.rglob("*.jpg")))
    assert embedding.shape == (1, *start.channels)


def test_gem_is_refused_for_signed_features(tmp_path, people, models):
    with pytest.raises(ValueError, match="gem=False"):
        reid_runner(tmp_path, people, models["convnext"][1], gem=True).train()


def test_a_stored_config_cannot_choose_what_is_read(tmp_path, people, models, server):
    reid_runner(tmp_path, people, models["convnext"][1]).train()
    checkpoint, url = read_checkpoint(tmp_path), server.url("a.pth")

    def load(**changes):
        cfg = Config(stored_config(checkpoint))
        cfg.model.backbone.update(changes)
        forged = dict(state_dict=checkpoint["state_dict"], meta=dict(cfg=cfg.pretty_text))
        torch.save(forged, tmp_path / "forged.pth")
        return ReIDInferencer(tmp_path / "forged.pth")

    load(pretrained=url)
    for changes in (
        dict(checkpoint_path=models["convnext"][1]["pretrained"]),
        dict(pretrained_cfg_overlay=dict(url=url)),
        dict(name=f"local-dir:{tmp_path}"),
    ):
        with pytest.raises(ValueError, match="unsafe to build"):
            load(**changes)
    assert server.requests == []
