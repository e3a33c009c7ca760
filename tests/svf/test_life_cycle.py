"""Counting what trains, switching SVF off, and the file of singular values."""

import copy

import pytest
import torch
from safetensors.torch import save_file
from torch import nn
from torch.testing import assert_close

from mmext_svf import (
    apply_svf,
    count_trainable,
    disable_svf,
    load_svf,
    merge_svf,
    save_svf,
)
from mmext_svf.core import values_file
from mmext_svf.core.factors import factors_in
from tests.helpers import assert_same_tensors, make_runner
from tests.svf.small import OWN, quick, with_statistics


@pytest.fixture
def plain():
    convs = nn.Conv2d(2, 4, 3, groups=2), nn.BatchNorm2d(4), nn.ReLU(), nn.Conv2d(4, 6, 1)
    return with_statistics(nn.Sequential(*convs, nn.Linear(3, 5)))


@pytest.fixture
def x():
    return torch.randn(2, 2, 5, 5)


@pytest.fixture
def file(tmp_path):
    return tmp_path / "values.safetensors"


def fresh(plain, **targets):
    return apply_svf(copy.deepcopy(plain), **targets)


def tuned(plain, **targets):
    model = fresh(plain, **targets)
    for factors in factors_in(model).values():
        factors.S.data.add_(torch.rand_like(factors.S))
    return model


def test_counts(plain):
    total = sum(p.numel() for p in plain.parameters())
    assert count_trainable(plain) == (total, total)
    assert count_trainable(fresh(plain)) == (4 + 4 + 3, total)


@pytest.mark.parametrize("gradients", [False, True])
@pytest.mark.parametrize("compiled", [False, True])
def test_switched_off_it_is_the_pretrained_model(plain, x, gradients, compiled):
    model = tuned(plain)
    torch.compiler.reset()
    call = torch.compile(model, backend="eager") if compiled else model
    with torch.set_grad_enabled(gradients):
        before, state = call(x), copy.deepcopy(model.state_dict())
        assert not torch.allclose(before, plain(x), atol=0.01)
        with disable_svf(model):
            with disable_svf(model):
                pass
            assert_close(call(x), plain(x))
            assert_same_tensors(model.state_dict(), state)
        assert torch.equal(call(x), before)


def test_switching_off_leaves_a_pending_backward_pass_alone_and_ends_on_an_error(plain, x):
    model = tuned(plain)
    values = [factors.S for factors in factors_in(model).values()]
    expected = torch.autograd.grad((model(x) - plain(x)).square().sum(), values)
    output = model(x)
    with disable_svf(model):
        start = model(x)
    assert_close(torch.autograd.grad((output - start).square().sum(), values), expected)
    with pytest.raises(RuntimeError), disable_svf(model):
        model(x[:, :1])
    assert torch.equal(model(x), output)


def test_the_file_gives_the_tuned_outputs(plain, x, file):
    model, other = tuned(plain), fresh(plain)
    save_svf(torch.compile(model, backend="eager"), file)
    load_svf(other, file)
    assert torch.equal(other(x), model(x))
    load_svf(wide := fresh(plain.double()), file)
    assert_close(wide(x.double()).float(), model(x))


@pytest.mark.parametrize(
    "values", [(3, 2, 1, 0.5), (3, 2, 2, 1), (1, 1, 1, 1), (2, 1, 1, 0), [0] * 4]
)
@pytest.mark.parametrize("shape", [(4, 4), (7, 4), (4, 7)])
def test_another_svd_of_the_same_weight_gives_the_same_outputs(shape, values, file):
    plain, x = nn.Linear(*shape), torch.randn(9, shape[0])
    plain.weight.data.zero_().diagonal().copy_(torch.tensor(values))
    model, other = tuned(plain), fresh(plain)
    factors = other.weight_factors.requires_grad_(False)
    for value in set(values):
        at = factors.S[0] == value
        turn = (
            torch.linalg.qr(torch.randn(2 * [int(at.sum())])).Q.neg()
            if at.sum() > 1
            else -torch.eye(1)
        )
        factors.U[0, :, at] = factors.U[0, :, at] @ turn
        if value:  # the two sides of a vanishing value are independent
            factors.V[0, at] = turn.T @ factors.V[0, at]
    assert_close(other(x), plain(x))
    save_svf(model, file)
    load_svf(other, file)
    assert_close(other(x), model(x))
    with disable_svf(other):
        assert_close(other(x), plain(x))


@pytest.mark.parametrize("key", ["0.weight", "1.running_var", "3.weight", "4.bias"])
@pytest.mark.parametrize("change", [lambda t: t.mul_(1.01), lambda t: t.copy_(t.flip(0))])
def test_other_base_weights_are_refused(plain, file, key, change):
    save_svf(tuned(plain, names=["3", "4"]), file)
    change(plain.state_dict()[key])
    other = fresh(plain, names=["3", "4"])
    before = copy.deepcopy(other.state_dict())
    with pytest.raises(ValueError, match=f"other weights than this model's: {key}. "):
        load_svf(other, file)
    assert_same_tensors(other.state_dict(), before)


def test_other_layers_are_refused(plain, file):
    save_svf(tuned(plain, names="3"), file)
    for other in (plain, fresh(plain), fresh(plain, names="4")):
        with pytest.raises(ValueError, match="differ in the layers under SVF"):
            load_svf(other, file)


def test_misuse_is_named(plain, file, monkeypatch):
    model = tuned(plain)
    with pytest.raises(ValueError, match=r"end in \.safetensors"):
        save_svf(model, file.with_suffix(".pth"))
    with pytest.raises(ValueError, match="No layer is factored"):
        save_svf(merge_svf(tuned(plain)), file)
    with pytest.raises(ValueError, match="no factored layer"), disable_svf(plain):
        pass
    save_file(plain.state_dict(), file)
    with pytest.raises(ValueError, match="not written by save_svf"):
        load_svf(model, file)
    with monkeypatch.context() as later:
        later.setattr(values_file, "FORMAT_VERSION", 2)
        save_svf(model, file)
    with pytest.raises(ValueError, match="format version 2"):
        load_svf(model, file)

    model[3].weight_factors.U.requires_grad_().data.add_(0.01)
    with pytest.raises(ValueError, match=r"U or V of 3\.weight is trained"):
        save_svf(model, file)
    with pytest.raises(ValueError, match="while U or V train"), disable_svf(model):
        pass


def test_from_a_run(tmp_path, scenes, resnet_file, file):
    options = quick(OWN, scenes, resnet_file)
    trained = make_runner(OWN, tmp_path / "run", options).train().cpu()
    untrained, x = (
        make_runner(OWN, tmp_path / "new", options).model.cpu(),
        torch.randn(1, 3, 33, 33),
    )
    untrained.init_weights()
    for source in (tmp_path / "run", trained, trained.backbone):
        save_svf(source, file)
        backbone = copy.deepcopy(untrained.backbone)
        assert not torch.equal(backbone(x)[2], trained.backbone(x)[2])
        load_svf(backbone, file)
        assert torch.equal(backbone(x)[2], trained.backbone(x)[2])
    save_svf(tmp_path / "run", file)
    with pytest.raises(ValueError, match=r"other weights than this model's: decode_head\."):
        load_svf(untrained, file)
    untrained.decode_head.load_state_dict(trained.decode_head.state_dict())
    load_svf(untrained, file)
    assert_same_tensors(untrained.state_dict(), trained.state_dict())
