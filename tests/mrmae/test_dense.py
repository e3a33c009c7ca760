"""The backbone with windows and position bias, against attention written out plainly."""

import pytest
import torch
from torch.profiler import profile
from torch.testing import assert_close

from mmext import kernels
from mmext_mrmae.core.dense import DenseConvViT
from mmext_mrmae.core.encoder import ConvViT
from mmext_mrmae.core.pyramids import PooledLevel, SimplePyramid
from mmext_mrmae.core.spatial import DecomposedBias, SpatialAttention, TableBias
from tests.helpers import DEVICES, assert_all_get_gradients
from tests.mrmae.small import ARCH


@pytest.mark.parametrize("bias", [None, "table", "shared", "decomposed"])
def test_global_blocks_with_zero_bias_equal_the_classification_backbone(bias):
    plain, images = ConvViT(ARCH, 64), torch.randn(2, 3, 48, 80)
    dense = DenseConvViT(ARCH, 64, dense=dict(position_bias=bias, layer_scale=True))
    assert not dense.load_state_dict(plain.state_dict(), strict=False).unexpected_keys
    assert_close(dense(images), plain(images))


def masked_attention(q, k, v, grid, window, bias):
    y, x = (
        a.flatten().to(q.device) for a in torch.meshgrid(*map(torch.arange, grid), indexing="ij")
    )
    logits = q @ k.mT / q.shape[-1] ** 0.5
    if bias is not None:
        dy, dx = (
            (a[:, None] - a).clamp(1 - n, n - 1) + n - 1
            for a, n in zip((y, x), bias.grid, strict=True)
        )
        if isinstance(bias, TableBias):
            logits = logits + bias.table[:, dy, dx]
        else:
            logits = logits + (q[..., None, :] * (bias.rows[dy] + bias.columns[dx])).sum(-1)
    if window:
        together = (y[:, None] // window == y // window) & (x[:, None] // window == x // window)
        logits = logits.masked_fill(~together, -torch.inf)
    return logits.softmax(-1) @ v


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("kind", [None, TableBias, DecomposedBias])
@pytest.mark.parametrize(("grid", "window"), [((6, 6), 3), ((7, 5), 3), ((2, 9), 4), ((4, 7), 0)])
@pytest.mark.usefixtures("forms")
def test_it_equals_plainly_masked_attention(device, kind, grid, window):
    bias = kind and kind((window or 5, window or 5), 2 if kind is TableBias else 8).to(device)
    tables = [torch.nn.init.normal_(p) for p in bias.parameters()] if bias else []
    qkv = torch.randn(3, 2, 2, grid[0] * grid[1], 8, device=device, requires_grad=True)
    attend = SpatialAttention(grid, window, bias, band_elements=1000)
    outputs = attend(*qkv), masked_attention(*qkv, grid, window, bias)
    gradients = [torch.autograd.grad(out.sin().sum(), [qkv, *tables]) for out in outputs]
    assert_close(*outputs, atol=1e-4, rtol=1e-4)
    assert_close(*gradients, atol=1e-4, rtol=1e-4)
    with torch.no_grad():
        assert_close(attend(*qkv), outputs[1], atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("bias", ["table", "shared", "decomposed"])
@pytest.mark.parametrize(("band", "is_redone"), [(2**24, False), (1000, True)])
def test_the_gpu_forms_give_the_cpu_gradients(monkeypatch, bias, band, is_redone):
    dense = dict(window_size=2, global_blocks=[0, 2], position_bias=bias)
    backbone, images = DenseConvViT(ARCH, 64, dense=dense).double(), torch.randn(2, 3, 48, 80)
    for table in backbone.position_bias.parameters():
        torch.nn.init.normal_(table)
    monkeypatch.setattr(kernels, "BAND_ELEMENTS", band)
    gradients = []
    for forced in (False, True):
        with kernels.gpu_forms(forced):
            loss = backbone(images.double())[-1].sin().sum()
            with profile() as backward:
                gradients.append(torch.autograd.grad(loss, [*backbone.parameters()]))
    assert_close(*gradients)
    attends = any("scaled_dot_product_attention" in event.name for event in backward.events())
    assert attends == (is_redone or bias == "decomposed")


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("size", [(16, 16), (70, 33), (96, 200)])
@pytest.mark.usefixtures("forms")
def test_any_shape_works_with_checkpointing_and_mixed_precision(device, size):
    dense = dict(window_size=3, global_blocks=[1], position_bias="shared")
    backbone = DenseConvViT(ARCH, 64, with_cp=True, dense=dense).to(device)
    with torch.autocast(device, torch.bfloat16):
        stages = backbone(torch.randn(2, 3, *size, device=device))
    rows, columns = (-(-side // 16) for side in size)
    expected = [(rows * n, columns * n) for n in (4, 2, 1)] + [(-(-rows // 2), -(-columns // 2))]
    for neck in (PooledLevel(), SimplePyramid(16, 4).to(device)):
        assert [x.shape[2:] for x in neck([x.float() for x in stages])[:4]] == expected
    stages[-1].float().square().mean().backward()
    assert_all_get_gradients(backbone)


@pytest.mark.parametrize("dense", [dict(global_blocks=[3]), dict(position_bias="rope")])
def test_wrong_settings_are_named(dense):
    with pytest.raises(ValueError, match=next(iter(dense))):
        DenseConvViT(ARCH, dense=dense)
