"""Every shipped few-shot config, made small."""

import pytest
import timm
import torch
from mmengine.registry import DefaultScope
from mmseg.registry import MODELS

from mmext.engine.runner import MMExtRunner
from mmext.engine.settings import resolve
from mmext.io.weights import read_weights
from mmext_svf import apply_svf
from mmext_svf.core.backbones import FewShotVGG
from tests.helpers import REPO, assert_all_get_gradients, load_config, make_runner
from tests.svf.layouts import write_coco, write_fss, write_pascal
from tests.svf.oracles import assert_moved_by_gradients
from tests.svf.seeded import seeded_weights
from tests.svf.small import quick

ALL = sorted(str(p.relative_to(REPO / "configs")) for p in (REPO / "configs/svf").rglob("*.py"))
CONFIGS = [name for name in ALL if "r50" in name or "vgg16" in name]
DINOV2 = "vit_small_patch14_reg4_dinov2.lvd142m"
SVF = "svf/pascal5i/svf_baseline_r50-in1k_1xb8-200e_pascal5i-1shot.py"


@pytest.fixture(scope="module")
def roots(tmp_path_factory, scenes):
    writers = dict(pascal5i=write_pascal, coco20i=write_coco, fss1000=write_fss)
    return dict(own=scenes) | {k: write(tmp_path_factory.mktemp(k)) for k, write in writers.items()}


@pytest.fixture(scope="module")
def vgg_weights():
    """A whole VGG-16's weights, plain and factored: factoring takes seconds, so it is done once."""
    vgg = FewShotVGG()
    plain = seeded_weights({key: value.shape for key, value in vgg.state_dict().items()})
    vgg.load_state_dict(plain)
    return plain, apply_svf(vgg, stages=(2, 3, 4)).state_dict()


@pytest.mark.parametrize("config", CONFIGS)
def test_it_is_what_its_name_says_and_takes_a_step(config, roots, resnet_file, vgg_weights):
    shipped = load_config(config)
    check_name(config, shipped)
    root = next(root for name, root in roots.items() if name in config)
    options = quick(config, root, resnet_file, **{"train_dataloader.batch_size": 2})
    if "vgg16" in config:  # the backbone, and what the heads expect of it, stay as shipped
        heads = shipped.model.keys() & {"decode_head", "base_learner"}
        options["model"] = {head: dict(channels=8) for head in heads}
    cfg = load_config(config, options)
    resolve(cfg)
    if "pfenet" in config:
        cfg.model.decode_head.bins = (4, 2)
    with DefaultScope.overwrite_default_scope("mmseg"):
        model, loader = (
            MODELS.build(cfg.model),
            MMExtRunner.build_dataloader(cfg.train_dataloader, 0),
        )
        tested = cfg.test_dataloader and MMExtRunner.build_dataloader(
            {**cfg.test_dataloader, "num_workers": 0}
        )
    for backbone in filter(None, (model.backbone, getattr(model, "base_backbone", None))):
        if "vgg16" in config:
            factored = any("_factors" in key for key in backbone.state_dict())
            backbone.load_state_dict(vgg_weights[factored])
        else:
            backbone.load_state_dict(read_weights(resnet_file))
    batch = model.train().data_preprocessor(next(iter(loader)), True)
    if "shot" in config:
        assert f"-{batch['inputs']['supports'].shape[1]}shot" in config
    model.parse_losses(model(**batch, mode="loss"))[0].backward()
    assert_all_get_gradients(model)
    if tested:
        sample = model.eval().test_step(next(iter(tested)))[0]
        assert sample.pred_sem_seg.shape == sample.gt_sem_seg.shape == sample.ori_shape


@pytest.mark.parametrize("config", [name for name in ALL if "svf_ridge_dinov2" in name])
def test_on_dinov2_only_singular_values_train(config, tmp_path, scenes):
    sizes = dict(embed_dim=8, num_heads=2)
    torch.save(timm.create_model(DINOV2, **sizes).state_dict(), tmp_path / "vit.pth")
    vit = dict(backbone=dict(sizes, pretrained=str(tmp_path / "vit.pth")))
    model = dict(backbone=vit)
    trained = make_runner(
        config, tmp_path / "run", quick(config, scenes, None, model=model)
    ).train()
    tuned = [name for name, p in trained.backbone.named_parameters() if p.requires_grad]
    assert len(tuned) == 4 * 4
    assert all(name.endswith("_factors.S") for name in tuned)
    factors = trained.backbone.blocks[8].attn.qkv.weight_factors
    assert_moved_by_gradients(factors.S, factors.initial)


def check_name(config, cfg):
    backbone = cfg.model.backbone.get("backbone", cfg.model.backbone)
    assert ("vgg16" in config) == (backbone.type == "FewShotVGG")
    if "pspnet" not in config:
        assert f"_{cfg.model.decode_head.type.removesuffix('Head').lower()}_" in config
        assert ("-psp_" in config) == bool(cfg.model.base_checkpoint)
    if base := cfg.model.get("base_checkpoint"):
        name = base.split("/")[1]
        assert (REPO / "configs" / config).with_name(f"{name}.py").is_file()
        assert ("vgg16" in name) == ("vgg16" in config)


@pytest.mark.parametrize("config", [name for name in CONFIGS if "ablations" in name])
def test_a_comparison_differs_in_its_tuning_alone(config):
    svf, other = (load_config(name).to_dict() for name in (SVF, config))
    assert svf["model"]["backbone"].pop("tuning") != other["model"]["backbone"].pop("tuning")
    assert svf == other
