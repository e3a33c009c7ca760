"""The visible-only path against the authors' numbers and against the reference computation."""

import numpy as np
import pytest
import torch
from torch import nn
from torch.testing import assert_close
from torch.utils.flop_counter import FlopCounterMode

from benchmarks.measure import Step
from benchmarks.reference_convmae import ReferenceConvMAE, package_key
from mmext.io.weights import read_weights
from mmext_mrmae import load_backbone
from mmext_mrmae.core.arch import Arch
from mmext_mrmae.core.encoder import ConvViT
from mmext_mrmae.core.masking import Mask
from mmext_mrmae.core.pretext import PretextTask
from tests.helpers import DEVICES, GOLDEN
from tests.mrmae.small import ARCH, DECODER


@pytest.fixture(scope="module")
def golden():
    arrays = {key: torch.from_numpy(v) for key, v in np.load(GOLDEN / "convmae.npz").items()}
    return {**arrays, "image": arrays["image"] / 64 - 2}


def from_reference(state, arch, size, decoder, **switches):
    ours = nn.ModuleDict(
        dict(backbone=ConvViT(arch, size), task=PretextTask(arch, decoder=decoder, **switches))
    )
    keys = ours.load_state_dict({package_key(k): v for k, v in state.items()}, strict=False)
    assert keys.missing_keys == ["backbone.layout"]
    assert keys.unexpected_keys == ["task.decoder.pos_embed"]
    return ours


def test_stage_outputs_match_the_authors(golden):
    outputs = load_backbone(GOLDEN / "convmae.pth")(golden["image"])
    assert_close(outputs, [golden[f"stage{i}"] for i in (1, 2, 3)], rtol=0, atol=1e-4)


@pytest.mark.usefixtures("forms")
def test_latent_and_loss_match_the_authors(golden):
    state, arch = read_weights(GOLDEN / "convmae.pth"), Arch((16, 24, 64), (2, 2, 2), 1)
    decoder, visible = dict(width=32, depth=2, num_heads=2), golden["visible"]
    ours = from_reference(state, arch, 224, decoder)
    hidden = torch.tensor([[i for i in range(196) if i not in visible]])
    output = ours.task(ours.backbone, golden["image"], Mask(visible, hidden, (14, 14)))
    reference = ReferenceConvMAE(arch, (224, 224), decoder)
    reference.load_state_dict(state)

    expected = (golden["loss"].float(), golden["latent"])
    assert_close((output.losses["loss_reconstruction"], output.latent), expected, rtol=0, atol=1e-4)
    assert_close(reference(golden["image"], visible), expected, rtol=0, atol=1e-4)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    ("size", "strides", "ratio", "fused", "with_cp"),
    [
        ((64, 64), (4, 2, 2), 0.75, [2], False),
        ((96, 160), (4, 2, 2), 0.3, [0, 2], True),
        ((96, 64), (4, 4, 2), 0.5, [0, 1, 2], False),
        ((12, 20), (2, 2, 1), 0.6, [2], False),  # the conv reaches past the next patch
    ],
)
@pytest.mark.usefixtures("forms")
def test_gradients_equal_the_reference_ones(device, size, strides, ratio, fused, with_cp):
    arch = Arch(**ARCH, strides=strides)
    reference = ReferenceConvMAE(arch, size, DECODER).to(device).double()
    ours = from_reference(reference.state_dict(), arch, size, DECODER, fused_layers=fused)
    ours.to(device).double().backbone.with_cp = with_cp
    images = torch.randn(3, 3, *size, device=device).double()
    rows, columns = grid = arch.grid(size)
    mask = Mask.from_scores(torch.rand(3, rows * columns, device=device), grid, ratio)

    loss, latent = reference(images, mask.visible, fused)
    output = ours.task(ours.backbone, images, mask)
    (loss + output.losses["loss_reconstruction"]).backward()

    assert_close(output.latent, latent)
    assert_close(output.losses["loss_reconstruction"].item(), loss.item(), rtol=1e-6, atol=0)
    for name, parameter in reference.named_parameters():
        if parameter.requires_grad:
            gradient = ours.get_parameter(package_key(name)).grad
            assert_close(gradient, parameter.grad, rtol=1e-4, atol=1e-7)


def test_memory_is_saved_without_repeating_a_layer():
    arch = Arch((32, 48, 96), (2, 2, 4), 2)
    reference = ReferenceConvMAE(arch, (224, 224), DECODER)
    ours = from_reference(reference.state_dict(), arch, 224, DECODER)
    images, visible = torch.randn(2, 3, 224, 224), torch.arange(49).expand(2, -1)
    step = Step(ours, lambda: ours.task(ours.backbone, images).losses["loss_reconstruction"])
    assert (
        step.saved_bytes()
        < 0.4 * Step(reference, lambda: reference(images, visible)[0]).saved_bytes()
    )

    loss = step.loss()
    with FlopCounterMode(display=False) as counter:
        loss.backward()
    operations = set(counter.get_flop_counts()["Global"])
    assert torch.ops.aten.convolution_backward in operations
    assert counter.get_flop_counts()["Global"].get(torch.ops.aten.addmm, 0) == 0
    assert counter.get_flop_counts()["Global"].get(torch.ops.aten.convolution, 0) == 0
