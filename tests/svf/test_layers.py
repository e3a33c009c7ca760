"""apply_svf and merge_svf, against plain layers and the three-layer form."""

import copy
import pickle

import pytest
import timm
import torch
from mmengine.model import convert_sync_batchnorm, revert_sync_batchnorm
from torch import nn
from torch.func import functional_call
from torch.testing import assert_close

from benchmarks.measure import Step
from benchmarks.three_layer_svf import ThreeLayerConv, to_three_layers
from mmext_svf import apply_svf, merge_svf
from mmext_svf.core.backbones import FewShotResNet
from mmext_svf.core.functional import relu
from mmext_svf.core.targets import select_layers
from mmext_svf.core.tuning import prepare_tuning
from tests.helpers import DEVICES, assert_same_tensors
from tests.svf.seeded import seeded_weights
from tests.svf.small import RESNET

CONVS = [
    dict(kernel_size=1),
    dict(kernel_size=3, stride=2, padding=1, bias=False),
    dict(kernel_size=(1, 3), stride=(3, 2), dilation=2, padding=(0, 2)),
    dict(kernel_size=3, groups=2),
    dict(kernel_size=3, groups=4, padding=1, padding_mode="reflect"),
    dict(kernel_size=3, padding=2, padding_mode="circular"),
    dict(kernel_size=2, padding="same", padding_mode="replicate"),
    dict(kernel_size=3, padding="valid"),
]


def trainable(module):
    return {name: p for name, p in module.named_parameters() if p.requires_grad}


def resnet():
    model = FewShotResNet(**RESNET)
    model.load_state_dict(seeded_weights({k: v.shape for k, v in model.state_dict().items()}))
    return model.eval()


def check_life_cycle(plain, *inputs):
    """Equal after apply, changed by a step, and still equal after merge."""
    plain.eval()

    def run(module):
        output = module(*inputs)
        return (
            output[-1 if isinstance(module, FewShotResNet) else 0]
            if type(output) is tuple
            else output
        )

    tuned = apply_svf(copy.deepcopy(plain))
    assert all(name.endswith("_factors.S") for name in trainable(tuned))
    assert_close(run(tuned), run(plain), atol=2e-5, rtol=1e-4)
    with torch.no_grad():
        assert_close(run(tuned), run(plain), atol=2e-5, rtol=1e-4)
    for values in trainable(tuned).values():
        values.data.mul_(torch.rand_like(values) + 0.5)
    changed = run(tuned)
    assert not torch.allclose(changed, run(plain), atol=1e-3)
    with torch.no_grad():
        assert_close(run(tuned), changed, atol=2e-5, rtol=1e-4)
        assert_close(run(pickle.loads(pickle.dumps(tuned))), changed, atol=2e-5, rtol=1e-4)
    merge_svf(tuned)
    assert_close(run(tuned), changed, atol=2e-5, rtol=1e-4)
    assert list(tuned.state_dict()) == list(plain.state_dict())
    assert list(trainable(tuned)) == list(trainable(plain))
    assert [type(m) for m in tuned.modules()] == [type(m) for m in plain.modules()]


@pytest.mark.parametrize("options", CONVS)
def test_convs_keep_their_output(options):
    check_life_cycle(nn.Conv2d(4, 8, **options), torch.randn(2, 4, 10, 9))


def test_other_layers_keep_their_output():
    tokens, images = torch.randn(2, 5, 8), torch.randn(2, 3, 32, 32)
    check_life_cycle(nn.Linear(8, 3), tokens)
    check_life_cycle(nn.Linear(8, 20, bias=False), tokens)
    check_life_cycle(nn.Conv2d(3, 3, 3, groups=3), images[0])
    check_life_cycle(nn.MultiheadAttention(8, 2, kdim=8, vdim=4), tokens, tokens, tokens[..., :4])
    check_life_cycle(nn.TransformerEncoderLayer(8, 2, 16, batch_first=True), tokens)
    check_life_cycle(timm.layers.StdConv2d(3, 4, 3), images)
    check_life_cycle(timm.layers.ConvNormAct(3, 4, 3), images)
    check_life_cycle(resnet(), images)


@pytest.mark.parametrize("options", CONVS)
def test_gradients_pass_gradcheck(options):
    conv = apply_svf(nn.Conv2d(4, 4, **options).double())
    x = torch.randn(1, 4, 6, 5, dtype=torch.double, requires_grad=True)
    names = [name for name, _ in conv.named_parameters() if name[-1] not in "UV"]
    values = [conv.get_parameter(name).detach().requires_grad_() for name in names]
    assert torch.autograd.gradcheck(
        lambda x, *values: functional_call(conv, dict(zip(names, values, strict=True)), x),
        (x, *values),
        fast_mode=True,
    )


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.usefixtures("forms")
def test_gradients_equal_the_three_layer_forms(device):
    paper = resnet().double().to(device)
    ours = apply_svf(copy.deepcopy(paper), stages=(2, 3, 4)).train()
    paper.requires_grad_(False)
    to_three_layers(nn.Sequential(paper.layer2, paper.layer3, paper.layer4))
    x = torch.randn(2, 3, 34, 27, dtype=torch.double, device=device)
    for model in (paper, ours):
        sum(f.square().mean() for f in model(x)).backward()
    layers = {n: m for n, m in paper.named_modules() if isinstance(m, ThreeLayerConv)}
    assert len(layers) == len(trainable(ours)) == 12
    for name, layer in layers.items():
        found = ours.get_parameter(f"{name}.weight_factors.S").grad
        assert_close(found.flatten(), layer.s.grad.flatten())


@pytest.mark.parametrize("device", DEVICES)
def test_autocast_gives_nearly_the_same_gradients(device):
    model, x = apply_svf(resnet()).to(device), torch.randn(2, 3, 33, 33, device=device)
    gradients = []
    for enabled in (False, True):
        with torch.autocast(device, torch.bfloat16, enabled=enabled):
            output = model(x)[2]
        parts = torch.autograd.grad(output.float().square().mean(), [*trainable(model).values()])
        gradients.append(torch.cat([part.flatten() for part in parts]))
    assert output.dtype == torch.bfloat16
    assert torch.cosine_similarity(*gradients, dim=0) > 0.99


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("inplace", [False, True])
@pytest.mark.usefixtures("forms")
def test_the_lean_relu_is_a_relu(device, inplace):
    x = torch.randn(3, 5, 7, 2, device=device, requires_grad=True)
    for view in (lambda t: t, lambda t: t.permute(0, 3, 1, 2), lambda t: t[:, ::2, 1:]):
        ours, plain = relu(view(x * 1), inplace), view(x).relu()
        upstream = torch.randn(plain.shape, device=device)
        assert_close(ours, plain)
        assert_close(*(torch.autograd.grad(y, x, upstream) for y in (ours, plain)))


def test_resnet50_has_12544_values_and_keeps_a_fifth_of_the_activations():
    with torch.device("meta"):
        full = FewShotResNet()
        prepare_tuning(full, stages=(2, 3, 4))
    assert (len(trainable(full)), sum(map(torch.numel, trainable(full).values()))) == (42, 12_544)

    paper = FewShotResNet(channels=(2, 4, 8, 16)).eval().requires_grad_(False)  # its proportions
    x = torch.randn(2, 3, 129, 129)
    ours = apply_svf(copy.deepcopy(paper), stages=(2, 3, 4))
    to_three_layers(nn.Sequential(paper.layer2, paper.layer3, paper.layer4))
    saved = [Step(m, lambda m=m: m(x)[2].sum()).saved_bytes() for m in (ours, paper)]
    assert saved[0] < 0.2 * saved[1]


@pytest.mark.parametrize("convert", [lambda m: m, convert_sync_batchnorm, revert_sync_batchnorm])
def test_a_step_changes_singular_values_alone(convert):
    plain, x = resnet(), torch.randn(2, 3, 33, 33)
    model = convert(apply_svf(copy.deepcopy(plain), stages=(3, 4))).train()
    before = copy.deepcopy(model.state_dict())
    output = model(x)[2]
    assert_close(output, plain(x)[2], atol=2e-5, rtol=1e-4)
    output.mean().backward()
    torch.optim.AdamW(model.parameters()).step()
    changed = [k for k, v in model.state_dict().items() if not torch.equal(v, before[k])]
    assert changed == list(trainable(model))


@pytest.mark.parametrize(
    ("targets", "expected"),
    [
        (dict(stages=4, kernel_sizes=3), ["layer4.0.conv2"]),
        (dict(names="layer2.*.downsample"), ["layer2.0.downsample.0"]),
        (dict(names=["conv1", "layer1"], kernel_sizes=(3, 7)), ["conv1", "layer1.0.conv2"]),
    ],
)
def test_targets(targets, expected):
    names = trainable(apply_svf(resnet(), **targets))
    assert [name.removesuffix(".weight_factors.S") for name in names] == expected


@pytest.mark.parametrize(
    ("name", "features_only", "parents"),
    [
        ("convnext_atto", False, {"stages.2"}),
        ("convnext_atto", True, {"stages_2"}),
        ("swin_tiny_patch4_window7_224", False, {"layers.2"}),
        ("swin_tiny_patch4_window7_224", True, {"layers_2"}),
        ("efficientnet_b0", True, {"blocks.3", "blocks.4"}),
        ("regnetx_002", False, {"s3"}),
    ],
)
def test_stage_3_of_timms_models_is_what_lies_at_stride_16(name, features_only, parents):
    with torch.device("cpu" if "regnet" in name else "meta"):  # its widths are computed by torch
        model = timm.create_model(name, features_only=features_only, drop_path_rate=0.0)
    expected = list(select_layers(model, names=list(parents)))
    assert list(select_layers(model, stages=3)) == expected


def test_a_plain_vit_has_no_stages():
    with pytest.raises(ValueError, match="no layer"):
        select_layers(timm.create_model("test_vit"), stages=4)


@pytest.mark.parametrize(
    "targets",
    [dict(stages=(4, 5)), dict(names="head"), dict(stages=2, kernel_sizes=7), dict(stages=())],
)
def test_matching_nothing_is_an_error_that_changes_nothing(targets):
    model = resnet()
    with pytest.raises(ValueError, match="no layer"):
        apply_svf(model, **targets)
    assert_same_tensors(model.state_dict(), resnet().state_dict())
    assert all(p.requires_grad for p in model.parameters())


def test_misuse_is_named():
    with pytest.raises(ValueError, match="already applied"):
        apply_svf(apply_svf(nn.Linear(2, 2)))
    with pytest.raises(ValueError, match="no factored layer"):
        merge_svf(nn.Linear(2, 2))
    with pytest.raises(ValueError, match="weight is computed"):
        apply_svf(nn.utils.parametrizations.weight_norm(nn.Linear(2, 2)))


@pytest.mark.parametrize(
    ("train", "suffixes"),
    [
        ("US", (".U", ".S")),
        ("V", (".V",)),
        ("weights", ("conv1.weight", "conv2.weight", "conv3.weight", "downsample.0.weight")),
        ("bias", (".bias",)),
        ("adapter", ("down.weight", "down.bias", "up.weight")),
    ],
)
def test_each_comparison_starts_from_the_plain_network(train, suffixes):
    plain, model, x = resnet(), resnet(), torch.randn(2, 3, 33, 33)
    prepare_tuning(model, train, stages=4)
    model.load_state_dict(plain.state_dict())
    output = model.train()(x)[2]
    assert_close(output, plain(x)[2], atol=2e-5, rtol=1e-4)
    output.mean().backward()
    assert all(any(name.endswith(end) for name in trainable(model)) for end in suffixes)
    for name, parameter in trainable(model).items():
        assert name.startswith("layer4.")
        assert name.endswith(suffixes)
        assert parameter.grad is not None
