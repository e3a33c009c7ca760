"""SVFBackbone around the toolboxes' own backbones, and inside an ordinary segmentor."""

import copy
import pickle
import uuid

import pytest
import timm
import torch
from mmengine import ConfigDict
from mmengine.model import ExponentialMovingAverage
from mmengine.runner import Runner
from mmseg.registry import MODELS
from torch.testing import assert_close

import mmext_svf.plugin  # noqa: F401
from mmext.engine.static_steps import foreign_code
from mmext.io.weights import WeightMismatchError, read_weights, under_prefix
from mmext_svf import merge_svf
from tests.helpers import assert_all_get_gradients, assert_same_tensors
from tests.svf.oracles import assert_moved_by_gradients

RESNET = dict(
    type="ResNetV1c",
    depth=18,
    stem_channels=8,
    base_channels=8,
    norm_cfg=dict(type="SyncBN"),
    frozen_stages=4,
)
BACKBONES = [
    RESNET,
    dict(RESNET, depth=50, with_cp=True),
    dict(type="mmpretrain.MobileNetV2", widen_factor=0.25),
    dict(type="mmpretrain.ConvNeXt", arch=dict(depths=[1] * 4, channels=[8] * 4)),
    dict(type="VisionTransformer", img_size=32, embed_dims=8, num_layers=1, num_heads=2),
]


def build(**cfg):
    return MODELS.build({**cfg, "_scope_": "mmseg"})


def pretrained(backbone, path, prefix=""):
    plain = build(**backbone)
    plain.eval()
    torch.save(plain.state_dict(prefix=prefix), path)
    return plain, dict(backbone, init_cfg=dict(type="Pretrained", checkpoint=str(path)))


@pytest.mark.filterwarnings("ignore:.*use_reentrant")  # mmseg's with_cp does not pass it
@pytest.mark.parametrize("backbone", BACKBONES, ids=lambda cfg: cfg["type"])
def test_it_factors_the_pretrained_weights(tmp_path, backbone):
    plain, cfg = pretrained(backbone, tmp_path / "a.pth")
    wrapper, x = build(type="SVFBackbone", backbone=cfg), torch.randn(2, 3, 32, 32)
    parameters = list(wrapper.parameters())
    wrapper.init_weights()
    assert all(a is b for a, b in zip(parameters, wrapper.parameters(), strict=True))
    outputs = copy.deepcopy(wrapper).train()(x)
    assert_close(outputs, plain(x), atol=1e-4, rtol=1e-4)
    wrapper.train()(x)[-1].square().mean().backward()
    assert_all_get_gradients(wrapper)


@pytest.mark.parametrize("source", ["none", "wrong prefix", "never initialised"])
def test_it_never_runs_on_random_weights(tmp_path, source):
    _, cfg = pretrained(RESNET, tmp_path / "a.pth", "encoder." * (source == "wrong prefix"))
    wrapper = build(type="SVFBackbone", backbone=RESNET if source == "none" else cfg)
    if source != "never initialised":
        wrapper.init_weights()
    with pytest.raises(WeightMismatchError, match=r"still random: stem\.0\.weight"):
        wrapper(torch.randn(1, 3, 32, 32))


@pytest.mark.parametrize("fault", ["missing", "other shape"])
@pytest.mark.parametrize("key", ["stem.3.weight", "layer4.0.conv1.weight"])
def test_one_weight_that_a_lenient_load_skips_is_named(tmp_path, key, fault):
    plain, cfg = pretrained(RESNET, tmp_path / "a.pth")
    state = plain.state_dict()
    weight = state.pop(key)
    torch.save(state if fault == "missing" else {**state, key: weight[1:]}, tmp_path / "a.pth")
    wrapper = build(type="SVFBackbone", backbone=cfg, tuning=dict(stages=4))
    wrapper.init_weights()
    with pytest.raises(WeightMismatchError, match=rf"still random: {key}\. "):
        wrapper(torch.randn(1, 3, 32, 32))


def test_new_norms_and_zero_weights_are_not_random(tmp_path):
    backbone = dict(RESNET, depth=50, dcn=dict(type="DCN"), stage_with_dcn=[False] * 3 + [True])
    plain, cfg = pretrained(backbone, tmp_path / "a.pth")
    kept = {k: v for k, v in plain.state_dict().items() if "offset" not in k and "bn2" not in k}
    torch.save(kept, tmp_path / "a.pth")
    wrapper, x = build(type="SVFBackbone", backbone=cfg), torch.randn(2, 3, 96, 96)
    wrapper.init_weights()
    assert_close(wrapper.eval()(x), plain(x), atol=1e-4, rtol=1e-4)


def test_weights_that_a_backbone_loads_while_it_is_built_are_kept(tmp_path):
    torch.save(
        timm.create_model("test_resnet", features_only=True).state_dict(), tmp_path / "a.pth"
    )
    cfg = dict(type="TIMMBackbone", model_name="test_resnet", pretrained=False)
    cfg["checkpoint_path"] = str(tmp_path / "a.pth")
    wrapper, x = build(type="SVFBackbone", backbone=cfg), torch.randn(2, 3, 32, 32)
    wrapper.init_weights()
    assert_close(wrapper(x), build(**cfg).eval()(x), atol=1e-4, rtol=1e-4)


def test_initialising_without_a_file_brings_the_guard_back():
    wrapper = build(type="SVFBackbone", backbone=RESNET, tuning=dict(stages=4))
    wrapper.load_state_dict(build(**RESNET).state_dict())
    wrapper.init_weights()
    with pytest.raises(WeightMismatchError, match="still random"):
        wrapper(torch.randn(1, 3, 32, 32))


@pytest.fixture
def small(tmp_path):
    """A plain ResNet with frozen stages, and a wrapper that has not yet taken its weights."""
    plain, cfg = pretrained(RESNET, tmp_path / "a.pth")
    return plain, build(type="SVFBackbone", backbone=cfg, tuning=dict(stages=4))


def test_modes_keep_what_the_user_froze_and_unfroze(small):
    _, wrapper = small
    wrapper.get_parameter("layer4.0.conv1.weight_factors.S").requires_grad_(False)
    wrapper.get_parameter("stem.0.weight").requires_grad_(True)
    flags = [p.requires_grad for p in wrapper.parameters()]
    assert sum(flags) == 5
    for mode in (False, True):
        assert [p.requires_grad for p in wrapper.train(mode).parameters()] == flags


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda m: pickle.loads(pickle.dumps(m))])
def test_a_copy_made_before_loading_is_whole_and_independent(small, duplicate):
    (plain, wrapper), x = small, torch.randn(2, 3, 32, 32)
    twin = duplicate(wrapper)
    twin.init_weights()
    assert_close(twin.train()(x), plain(x), atol=1e-4, rtol=1e-4)
    twin(x)[-1].square().mean().backward()
    assert_all_get_gradients(twin)
    assert all(p.grad is None for p in wrapper.parameters())
    with pytest.raises(WeightMismatchError, match="still random"):
        wrapper(x)


@torch.no_grad()
def test_a_moving_average_made_before_loading_runs_on_the_averaged_weights(small):
    (plain, wrapper), x = small, torch.randn(2, 3, 32, 32)
    average = ExponentialMovingAverage(wrapper, momentum=0.25).eval()
    wrapper.init_weights()
    average.update_parameters(wrapper)
    assert_close(average(x), plain(x), atol=1e-4, rtol=1e-4)
    wrapper.get_parameter("layer4.1.conv2.weight_factors.S").mul_(5)
    average.update_parameters(wrapper)
    plain.layer4[1].conv2.weight.mul_(2)
    assert_close(average(x), plain(x), atol=1e-4, rtol=1e-4)
    assert not any(p.requires_grad for p in average.train().parameters())


def test_a_file_with_the_tuned_weights_alone_does_not_lift_the_guard(small):
    plain, wrapper = small
    wrapper.load_state_dict(plain.layer4.state_dict(prefix="layer4."), strict=False)
    with pytest.raises(WeightMismatchError, match="still random"):
        wrapper(torch.randn(1, 3, 32, 32))


def test_merging_gives_back_what_trained(tmp_path):
    plain, cfg = pretrained(BACKBONES[-1], tmp_path / "a.pth")
    wrapper = build(type="SVFBackbone", backbone=cfg)
    wrapper.init_weights()
    merge_svf(wrapper).train()
    assert_close(dict(wrapper.named_parameters()), dict(plain.named_parameters()))
    assert all(p.requires_grad for p in wrapper.parameters())


def test_compiled_it_has_the_same_gradients(small):
    (_, wrapper), x = small, torch.randn(2, 3, 32, 32)
    wrapper.init_weights()
    values = [p for p in wrapper.train().parameters() if p.requires_grad]
    torch.compiler.reset()
    calls = wrapper, torch.compile(wrapper, backend="aot_eager", fullgraph=True)
    gradients = [torch.autograd.grad(call(x)[-1].square().sum(), values) for call in calls]
    assert_close(*gradients, atol=1e-4, rtol=1e-4)


def test_pspnet_under_mmengines_own_runner(tmp_path, scenes):
    def model(backbone):
        return ConfigDict(
            type="EncoderDecoder",
            data_preprocessor=dict(
                type="SegDataPreProcessor", mean=[99] * 3, std=[50] * 3, size=(24, 48)
            ),
            backbone=backbone,
            decode_head=dict(
                type="PSPHead",
                in_channels=64,
                channels=8,
                num_classes=13,
                loss_decode=dict(type="CrossEntropyLoss", avg_non_ignore=True),
            ),
            test_cfg=dict(mode="whole"),
        )

    def run(**options):
        loader = dict(
            batch_size=6,
            sampler=dict(type="DefaultSampler"),
            dataset=dict(
                type="BaseSegDataset",
                data_prefix=dict(
                    img_path=f"{scenes}/images/train", seg_map_path=f"{scenes}/masks/train"
                ),
                metainfo=dict(classes=list("abcdefghijklm")),
                pipeline=[
                    dict(type=t) for t in ("LoadImageFromFile", "LoadAnnotations", "PackSegInputs")
                ],
            ),
        )
        return Runner(
            model(dict(type="SVFBackbone", backbone=RESNET, tuning=dict(stages=(3, 4)))),
            str(tmp_path),
            train_dataloader=loader,
            train_cfg=dict(by_epoch=True, max_epochs=1),
            optim_wrapper=dict(optimizer=dict(type="SGD", lr=0.1)),
            test_dataloader=loader,
            test_cfg={},
            test_evaluator=dict(type="IoUMetric"),
            default_scope="mmseg",
            experiment_name=uuid.uuid4().hex,
            **options,
        )

    plain = build(**model(RESNET)).state_dict()
    torch.save(plain, tmp_path / "plain.pth")
    trained = run(load_from=str(tmp_path / "plain.pth"))
    trained.train()
    saved = read_weights(tmp_path)
    factors = under_prefix(saved, "backbone.layer3.0.conv1.weight_factors.")
    start = (factors["U"] * factors["initial"]) @ factors["V"].flatten(2)
    assert_close(start[0], plain["backbone.layer3.0.conv1.weight"].flatten(1))
    assert_moved_by_gradients(factors["S"], factors["initial"])
    assert all(torch.equal(saved[k], plain[k]) for k in plain.keys() & saved if "backbone" in k)

    assert_same_tensors(run(resume=True).train().cpu().state_dict(), saved)
    assert run(load_from=str(tmp_path / "epoch_1.pth")).test()["aAcc"] == trained.test()["aAcc"]


def test_a_wrapped_toolbox_backbone_may_be_captured():
    assert foreign_code(MODELS.build(dict(type="SVFBackbone", backbone=RESNET))) is None
