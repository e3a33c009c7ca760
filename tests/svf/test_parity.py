"""The heads against the authors' code, through their checkpoints' key names."""

import json

import numpy as np
import pytest
import torch
from mmengine.structures import PixelData
from mmseg.registry import MODELS
from mmseg.structures import SegDataSample
from torch.testing import assert_close
from torchvision.models import vgg

from benchmarks.three_layer_svf import ThreeLayerConv
from mmext.io.weights import load_weights, under_prefix
from mmext_svf.core.backbones import FewShotResNet, FewShotVGG
from mmext_svf.core.checkpoint import from_authors
from mmext_svf.core.heads import Baseline
from mmext_svf.core.matching import best_cosines, prior, resize
from tests.helpers import DEVICES, GOLDEN, load_config
from tests.svf.seeded import seeded_episodes, seeded_weights

EXPECTED = np.load(GOLDEN / "svf.npz")


def authors_weights(case):
    return seeded_weights(json.loads(str(EXPECTED[f"{case}/shapes"])))


def build(config, overrides, case):
    cfg = load_config(f"svf/pascal5i/{config}.py", overrides)
    model = MODELS.build({**cfg.model, "_scope_": "mmseg"})
    load_weights(model, model.adapt_checkpoint(authors_weights(case)), case)
    return model.eval()


def assert_matches(found, name, step=4):
    np.testing.assert_allclose(found[..., ::step, ::step], EXPECTED[name], rtol=0, atol=1e-4)


@torch.no_grad()
@pytest.mark.parametrize("head", ["pfenet", "bam"])
@pytest.mark.parametrize(("net", "shots"), [("r50", 1), ("r50", 5), ("vgg16", 1)])
def test_logits_and_losses(head, net, shots):
    case = f"{head}-{net}-{shots}"
    overrides = {"model.backbone.backbone.deep_stem": True} if net == "r50" else {}
    # Factoring takes seconds, so one stage stands for the three.
    overrides["model.backbone.tuning"] = dict(stages=2, train="S" if shots == 1 else "nothing")
    origin = "psp" if head == "bam" else "in1k"
    model = build(f"svf_{head}_{net}-{origin}_1xb8-200e_pascal5i-{shots}shot", overrides, case)
    images, masks = seeded_episodes(shots)
    inputs = dict(query=images[:, 0], supports=images[:, 1:], support_masks=masks[:, 1:])
    assert_matches(model(inputs), f"{case}/logits")

    samples = [
        SegDataSample(gt_sem_seg=PixelData(data=mask[:1]), metainfo=dict(base_label=label))
        for mask, label in zip(masks, (3, 7), strict=True)
    ]
    model.decode_head.training = True  # its dropout layers stay off
    losses = torch.stack([*model.loss(inputs, samples).values()])
    np.testing.assert_allclose(losses, EXPECTED[f"{case}/losses"], atol=1e-4)

    if head == "bam" and shots == 1:  # the baseline is BAM's meta learner
        baseline = Baseline(model.decode_head.in_channels).eval()
        baseline.load_state_dict(model.decode_head.state_dict(), strict=False)
        model.decode_head, model.base_learner = baseline, None
        assert_matches(model(inputs), f"{case}/meta")


@torch.no_grad()
def test_the_first_stage():
    model = build("pspnet_r50_1xb12-100e_pascal5i", {"model.backbone.deep_stem": True}, "pspnet")
    assert_matches(resize(model(seeded_episodes(1)[0][:, 0]), (65, 65)), "pspnet/logits", 8)


@pytest.mark.parametrize("device", DEVICES)
def test_the_prior_and_its_gradients_equal_the_full_matrix(device):
    query = torch.randn(2, 6, 35, 33, dtype=torch.double, device=device, requires_grad=True)
    features = torch.randn(2, 3, 6, 5, 4, dtype=torch.double, device=device, requires_grad=True)
    masks = (torch.rand(2, 3, 1, 5, 4, device=device) - 0.4).relu()
    results = []
    for plainly in (False, True):
        supports = features * masks
        if plainly:
            a, b = query.flatten(2)[:, None], supports.flatten(3)
            lengths = b.norm(dim=2)[..., None] * a.norm(dim=2)[:, :, None]
            best = (b.mT @ a / (lengths + 1e-7)).amax(2)
            low, high = best.amin(2, keepdim=True), best.amax(2, keepdim=True)
            value = (best - low) / (high - low + 1e-7)
        else:
            value = prior(best_cosines(query, supports)).flatten(2)
        results.append([value, *torch.autograd.grad(value.square().sum(), (query, features))])
    assert_close(*results)


def test_imagenet_files_are_renamed(tmp_path):
    features = vgg.make_layers(vgg.cfgs["D"], batch_norm=True).eval()
    ours, x = FewShotVGG(tmp_path / "vgg.pth").eval(), torch.randn(1, 3, 32, 32)
    state = {**features.state_dict(prefix="features."), "classifier.0.bias": torch.ones(1)}
    torch.save(state, tmp_path / "vgg.pth")
    ours.init_weights()
    assert_close(ours(x)[2], features[:-1](x))

    flat = {"0": "conv1", "1": "bn1", "3": "conv2", "4": "bn2", "6": "conv3", "7": "bn3"}
    state = {k: v for k, v in authors_weights("pspnet").items() if k.startswith("layer")}
    file = {f"{flat[k[7]]}{k[8:]}" if k.startswith("layer0") else k: v for k, v in state.items()}
    torch.save(file, tmp_path / "resnet50_v2.pth")
    resnet = FewShotResNet(pretrained=tmp_path / "resnet50_v2.pth", deep_stem=True)
    resnet.init_weights()
    assert_close(resnet.state_dict(), under_prefix(from_authors(state), "backbone."))


def test_the_authors_three_layer_convs_become_plain():
    conv = torch.nn.Conv2d(3, 5, 3)
    three = ThreeLayerConv(conv)
    parts = {
        "conv_V.weight": three.v,
        "vector_S": three.s,
        "conv_U.weight": three.u,
        "conv_U.bias": conv.bias,
    }
    state = from_authors({f"layer0.0.{key}": value for key, value in parts.items()})
    assert_close(under_prefix(state, "backbone.layer0.0."), dict(conv.state_dict()))
