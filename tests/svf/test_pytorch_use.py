"""What users do to any PyTorch model gives, under SVF, what it gives on the plain one."""

import copy
import io

import pytest
import torch
from torch import distributed, func, nn
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint
from torchvision.models.resnet import Bottleneck

from mmext_svf import apply_svf, merge_svf
from mmext_svf.core.factors import Factors
from mmext_svf.core.tuning import prepare_tuning
from tests.helpers import assert_same_tensors
from tests.svf.small import with_statistics


def network():
    block = Bottleneck(4, 2, 2, nn.Sequential(nn.Conv2d(4, 8, 1, 2), nn.BatchNorm2d(8)))
    layers = nn.Conv2d(2, 4, 3, groups=2), nn.ReLU(True), block, nn.BatchNorm2d(8)
    return with_statistics(nn.Sequential(*layers, nn.Conv2d(8, 8, 1), nn.Linear(3, 3))).double()


@pytest.fixture
def plain():
    return network()


@pytest.fixture
def tuned(plain):
    return apply_svf(copy.deepcopy(plain)).train()


@pytest.fixture
def x():
    return torch.randn(2, 2, 7, 8, dtype=torch.double, requires_grad=True)


def assert_same_gradients(tuned, plain):
    """By the chain rule, the gradient of S is the diagonal of U^T (dL/dW) V^T."""
    factors = {name: m for name, m in tuned.named_modules() if isinstance(m, Factors)}
    assert factors
    for name, m in factors.items():
        grad = plain.get_parameter(name.removesuffix("_factors")).grad
        grad = grad.reshape(*m.U.shape[:2], -1)
        assert_close(m.S.grad, torch.einsum("gor,goi,gri->gr", m.U, grad, m.V.flatten(2)))


def back(y):
    y.square().sum().backward()
    return y.detach()


def input_gradient(model, x):
    back(model(x))
    return x.grad


def retained_graph(model, x):
    y = model(x)
    y.sum().backward(retain_graph=True)
    return back(y), x.grad


def gradient_penalty(model, x):
    return back(*torch.autograd.grad(model(x).square().sum(), x, create_graph=True)), x.grad


def called_twice(model, x):
    return back(model[4](model(x)) + model(-x))


def changed_in_place(model, x):
    return back(model[4](model[:2](x).mul(2).repeat(1, 2, 1, 1)).mul_(3)), back(model(x).relu_())


def checkpointed(model, x):
    return back(checkpoint(model, x, use_reentrant=False)), x.grad


def checkpointed_reentrantly(model, x):
    return back(checkpoint(model, x, use_reentrant=True)), x.grad


def after_inference_mode(model, x):
    with torch.inference_mode():
        seen = model(x)
    return seen, back(model(x))


def channels_last(model, x):
    y = model.to(memory_format=torch.channels_last)[:3](x)
    assert y.is_contiguous(memory_format=torch.channels_last)
    with torch.no_grad():
        seen = model(x)
    return seen, back(model[3:](y)), x.grad


def hooked(model, x):
    seen = []
    model[2].conv1.register_forward_hook(lambda _, args, y: seen.append(y.clone()))
    model[2].conv2.register_forward_hook(lambda _, args, y: y + 1)
    model[2].downsample[1].register_forward_pre_hook(lambda _, args: seen.append(args[0].clone()))
    model[2].conv3.register_full_backward_hook(lambda _, *grads: seen.append(grads))
    return back(model(x)), seen


def hooked_globally(model, x):
    seen = []
    with nn.modules.module.register_module_forward_hook(lambda *args: seen.append(args[2].clone())):
        return back(model(x)), seen


def layers_called_alone(model, x):
    y = model[:2](x)
    return model[2].conv1(y), model[2].bn1(y[:, :2]), back(model(x))


def layers_replaced(model, x):
    model[2].bn1 = nn.Identity()
    model[2].downsample.insert(1, nn.Tanh())
    return back(model(x))


def norm_unfrozen(model, x):
    norm = model[2].bn2.requires_grad_()
    return back(model(x)), norm.weight.grad, norm.bias.grad


def root_of_a_relu(model, x):
    return back(model[3:](model[:3](x).sqrt())), x.grad


def transformed(model, x):
    each = func.vmap(func.grad(lambda image: model(image[None]).square().sum()))(x)
    return each, func.jvp(model, (x,), (x,)), back(model(x))


def batched_backward(model, x):
    jacobian = torch.autograd.functional.jacobian(lambda x: model(x).sum(1), x, vectorize=True)
    return jacobian, back(model(x))


def traced(model, x):
    return back(torch.jit.trace(model, x)(x[:1] * 2))


def empty_batch(model, x):
    return back(model(x[:0])), back(model(x))


@pytest.mark.parametrize(
    "use",
    [
        input_gradient,
        retained_graph,
        gradient_penalty,
        called_twice,
        changed_in_place,
        checkpointed,
        checkpointed_reentrantly,
        after_inference_mode,
        channels_last,
        hooked,
        hooked_globally,
        layers_called_alone,
        layers_replaced,
        norm_unfrozen,
        root_of_a_relu,
        transformed,
        batched_backward,
        pytest.param(traced, marks=pytest.mark.filterwarnings("ignore:`torch.jit.trace")),
        empty_batch,
    ],
)
def test_results_and_gradients_are_the_plain_models(use, plain, tuned, x):
    assert_close(*(use(model, x.detach().requires_grad_()) for model in (tuned, plain)))
    assert_same_gradients(tuned, plain)


def test_torch_func_differentiates_the_singular_values(tuned, x):
    values = {name: p for name, p in tuned.named_parameters() if p.requires_grad}
    found = func.grad(lambda v: func.functional_call(tuned, v, x).square().sum())(values)
    back(tuned(x))
    assert_close(found, {name: p.grad for name, p in values.items()})


def test_distributed_data_parallel(plain, tuned, x, tmp_path):
    distributed.init_process_group("gloo", f"file://{tmp_path}/store", world_size=1, rank=0)
    try:
        for model in (nn.parallel.DistributedDataParallel(tuned), plain):
            for _ in range(2):
                back(model(x) + model(-x))
    finally:
        distributed.destroy_process_group()
    assert_same_gradients(tuned, plain)


def saved_and_loaded(model):
    torch.save(model, file := io.BytesIO())
    return torch.load(io.BytesIO(file.getvalue()), weights_only=False)


@pytest.mark.parametrize("duplicate", [copy.deepcopy, saved_and_loaded])
def test_a_copy_owes_nothing_to_its_original(duplicate, plain, tuned, x):
    twin = duplicate(tuned)
    for tensor in tuned.state_dict().values():
        tensor.zero_()
    assert_close(back(twin(x)), back(plain(x)))
    assert_same_gradients(twin, plain)


@torch.no_grad()
@pytest.mark.parametrize("part", "USV")
def test_inference_follows_writes_through_data(part, plain, tuned, x):
    tuned(x)
    for index in ("2.conv2", "5"):
        tuned.get_parameter(f"{index}.weight_factors.{part}").data.mul_(2)
        plain.get_parameter(f"{index}.weight").mul_(2)
    assert_close(tuned(x), plain(x))


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-5), (torch.bfloat16, 0.05)])
def test_other_dtypes(dtype, tolerance, plain, tuned, x):
    found = back(tuned.to(dtype)(x.to(dtype)))
    assert found.dtype == dtype
    assert_close(found.double(), plain(x), atol=tolerance, rtol=tolerance)


@pytest.mark.parametrize("source", ["plain", "tuned"])
def test_loading_by_assignment_into_an_empty_model(source, plain, tuned, x):
    state = dict(plain=plain, tuned=tuned)[source].float().state_dict()
    empty = network().to("meta")
    prepare_tuning(empty)
    empty.load_state_dict(state, assign=True)
    assert_close(empty(x.float()), plain.float()(x.float()))
    factors = empty[0].weight_factors
    factors.S.data.mul_(2)
    assert_close(factors.S, 2 * factors.initial)


def test_a_file_without_bn_counts_loads(tuned, x):
    other = network()
    tuned.load_state_dict({k: v for k, v in other.state_dict().items() if "num_batches" not in k})
    assert_close(tuned(x), other(x))


def test_channels_last_changes_no_stored_shape_or_value(tuned):
    before, parameters = copy.deepcopy(tuned.state_dict()), list(tuned.parameters())
    tuned.to(memory_format=torch.channels_last)
    assert_same_tensors(tuned.state_dict(), before)
    assert before["0.weight_factors.V"].shape == (2, 2, 1, 3, 3)
    assert all(a is b for a, b in zip(parameters, tuned.parameters(), strict=True))


TIES = {
    "embedding": lambda: (nn.Embedding(6, 4), nn.Linear(4, 6), torch.arange(6)),
    "linear": lambda: (nn.Linear(4, 4), nn.Linear(4, 4), torch.randn(2, 4).double()),
    "autoencoder": lambda: (nn.ConvTranspose2d(3, 2, 3), nn.Conv2d(2, 3, 3), IMAGE),
    "groups": lambda: (nn.Conv2d(3, 6, 1), nn.Conv2d(6, 6, 1, groups=2), IMAGE),
}
IMAGE = torch.linspace(-1, 1, 48).double().view(1, 3, 4, 4)


@pytest.mark.parametrize("names", [None, "1"])
@pytest.mark.parametrize("tie", TIES)
def test_tied_weights_stay_one_weight(tie, names):
    *layers, x = TIES[tie]()
    plain = nn.Sequential(*layers).double()
    plain[1].weight = plain[0].weight
    tuned = apply_svf(copy.deepcopy(plain), names=names)
    (values,) = (p for p in tuned.parameters() if p.requires_grad)
    assert_close(back(tuned(x)), back(plain(x)))
    assert_same_gradients(tuned, plain)

    values.data.mul_(torch.rand_like(values) + 0.5)
    expected, reloaded = tuned(x), apply_svf(copy.deepcopy(plain), names=names)
    reloaded.load_state_dict(tuned.state_dict())
    assert_close(reloaded(x), expected)
    assert merge_svf(tuned)[0].weight is tuned[1].weight
    assert tuned[0].weight.requires_grad
    for model in (plain, reloaded):
        model.load_state_dict(tuned.state_dict())
        assert_close(model(x), expected)
