"""The memory, the loss, grouped BN, the network and the sampler."""

import copy
import itertools

import numpy as np
import pytest
import torch
import torchvision
from torch import nn
from torch.nn import functional as F
from torch.testing import assert_close

from mmext.kernels import gpu_forms
from mmext_spcl.core.checkpoint import fit_to
from mmext_spcl.core.memory import LEFT_OUT, ClusterMemory, HybridMemory, UnifiedContrastiveLoss
from mmext_spcl.core.network import EmbeddingNeck, ReIDResNet
from mmext_spcl.core.norms import group_batch_norms, source_domain
from mmext_spcl.core.sampling import identity_batches
from tests.helpers import DEVICES, no_host_reads


def filled(features, groups):
    memory = HybridMemory().to(features.device)
    memory.fill(features)
    memory.regroup(groups)
    return memory


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("autocast", [False, True])
@pytest.mark.usefixtures("forms")
def test_one_step_matches_the_authors(golden, device, autocast):
    golden = {key: value.to(device) for key, value in golden.items()}
    memory, rows = filled(golden["features"], golden["labels"]), golden["batch_rows"]
    batch = golden["batch"].clone().requires_grad_()
    with torch.autocast(device, torch.bfloat16, enabled=autocast):
        loss = UnifiedContrastiveLoss()(batch, rows, memory).mean()
        memory.update(batch, rows)
    loss.backward()  # after the update, which must not reach the gradient
    assert_close(loss, golden["loss"].float())
    assert_close(batch.grad, golden["batch_grad"])
    assert_close(memory.features[rows], golden["rows_after"])
    untouched = ~torch.isin(torch.arange(1500, device=device), rows)
    assert_close(memory.features[untouched], golden["features"][untouched])


@pytest.mark.usefixtures("forms")
def test_the_loss_follows_its_equation_and_ignores_left_out_rows():
    memory = filled(torch.randn(6, 4), torch.tensor([0, 3, 3, LEFT_OUT, 5, LEFT_OUT]))
    batch, rows = F.normalize(torch.randn(3, 4)), memory.features
    scores = (batch @ torch.stack([rows[0], (rows[1] + rows[2]) / 2, rows[4]]).T / 0.05).exp()
    expected = -(scores.diag() / (scores.sum(1) + 1e-6) + 1e-6).log()
    assert_close(UnifiedContrastiveLoss()(batch, torch.tensor([0, 2, 4]), memory), expected)


@pytest.mark.usefixtures("forms")
def test_a_non_finite_feature_does_not_reach_the_memory():
    memory = filled(torch.eye(2), torch.arange(2))
    memory.update(torch.tensor([[torch.nan, 0], [1.0, 0], [0, torch.inf]]), torch.tensor([0, 1, 1]))
    assert_close(memory.features, F.normalize(torch.tensor([[1, 0], [0.8, 0.2]])))


@pytest.mark.usefixtures("forms")
@pytest.mark.parametrize("momentum", [0, 0.1, 0.2, 0.33, 0.9])
def test_rows_that_repeat_any_number_of_times_move_in_order(momentum):
    memory = HybridMemory(momentum)
    memory.fill(torch.randn(5, 2))  # in a plane, features often oppose their row
    expected, batch = memory.features.double(), F.normalize(torch.randn(64, 2))
    rows = torch.tensor([1] * 50 + [0] * 10 + [3] * 3 + [4])[torch.randperm(64)]
    memory.update(batch, rows)
    for feature, row in zip(batch, rows, strict=True):
        expected[row] = F.normalize(momentum * expected[row] + (1 - momentum) * feature, dim=0)
    assert_close(memory.features, expected.float(), rtol=0, atol=1e-6)


@pytest.mark.parametrize("one_pass", [False, True])
@pytest.mark.parametrize("domain_specific", [False, True])
def test_grouped_bn_is_four_devices_with_plain_bn(domain_specific, one_pass):
    net = nn.Sequential(
        nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.Flatten(), nn.BatchNorm1d(16)
    ).double()
    domains = 1 + domain_specific
    replicas = [copy.deepcopy(net) for _ in range(4 * domains)]
    group_batch_norms(net, 16, domain_specific)
    images, weights = torch.randn(64 * domains, 3, 4, 4).double(), torch.randn(64 * domains, 16)

    with gpu_forms(one_pass):
        features = (torch.compile(net, backend="eager", fullgraph=True) if one_pass else net)(
            images
        )
    expected = torch.cat([r(x) for r, x in zip(replicas, images.split(16), strict=True)])
    ((features + expected) * weights).sum().backward()

    assert_close(features, expected)
    assert_close(net[0].weight.grad, sum(r[0].weight.grad for r in replicas))
    assert_close(net[1].weight.grad, sum(r[1].weight.grad for r in replicas[-4:]))
    assert net[1].num_batches_tracked == 1
    assert_close(net.eval()(images), replicas[-4].eval()(images))
    with source_domain():
        assert_close(net(images), replicas[0].eval()(images))
    with pytest.raises(ValueError, match="no multiple of the BN group size, 16"):
        net.train()(images[:8])


@pytest.mark.parametrize("name", ["resnet18", "resnet50"])
def test_the_resnet_is_torchvisions_with_last_stride_one(name):
    reference = torchvision.models.get_model(name).eval()
    first = reference.layer4[0]
    (first.conv1 if name == "resnet18" else first.conv2).stride = first.downsample[0].stride = (
        1,
        1,
    )
    ours = ReIDResNet(name).eval()
    assert not ours.load_state_dict(reference.state_dict(), strict=False).missing_keys
    images = torch.randn(1, 3, 64, 32)
    expected = nn.Sequential(*list(reference.children())[:-2])(images)
    assert expected.shape[2:] == (4, 2)
    assert_close(ours(images)[-1], expected, rtol=1e-3, atol=1e-3)


def test_the_sampler_prefers_other_cameras_and_gives_outliers_once():
    groups = np.array([0] * 8 + [1] * 5 + [2, LEFT_OUT])
    cameras = np.array([0] * 4 + [1] * 4 + [0] * 7)
    batches = identity_batches(groups, cameras, 9, 4, np.random.default_rng(0))
    for batch in map(np.array, itertools.islice(batches, 50)):
        assert np.bincount(groups[batch]).tolist() == [4, 4, 1]
        assert len(set(batch)) == 9
        anchor, *others = batch[groups[batch] == 0]
        assert (cameras[others] != cameras[anchor]).all()


def test_the_sampler_fills_a_batch_from_few_images():
    batches = identity_batches(np.array([0, 0, 1]), np.zeros(3), 16, 4, np.random.default_rng(0))
    assert [(len(b), set(b)) for b in itertools.islice(batches, 3)] == [(16, {0, 1, 2})] * 3


@pytest.mark.usefixtures("forms")
def test_the_cluster_memory_follows_its_equations():
    rows, groups = F.normalize(torch.randn(6, 4)), torch.tensor([0, 1, 1, LEFT_OUT, 2, 2])
    memory = ClusterMemory(momentum=0.1)
    memory.fill(rows)
    memory.regroup(groups)
    centres = F.normalize(torch.stack([rows[groups == group].mean(0) for group in range(3)]))
    batch, drawn = F.normalize(torch.randn(3, 4)).requires_grad_(), torch.tensor([2, 5, 1])
    loss = UnifiedContrastiveLoss()(batch, drawn, memory)
    memory.update(batch, drawn)
    shares = (batch @ centres.T / 0.05).exp()
    expected = -(shares[range(3), groups[drawn]] / (shares.sum(1) + 1e-6) + 1e-6).log()
    assert_close(*(torch.autograd.grad(terms.sum(), batch) for terms in (loss, expected)))
    for feature, group in zip(batch.detach(), groups[drawn], strict=True):
        centres[group] = F.normalize(0.1 * centres[group] + 0.9 * feature, dim=0)
    assert_close(memory.running_centres(), centres)


@pytest.mark.parametrize("kind", [HybridMemory, ClusterMemory])
@gpu_forms()
def test_a_step_never_waits_for_the_device_and_no_buffer_is_replaced(kind):
    memory = kind()
    memory.fill(torch.randn(6, 4))
    buffers = dict(memory.named_buffers())
    memory.regroup(torch.tensor([0, 0, 1, LEFT_OUT, 1, 1]))
    memory.load_state_dict(copy.deepcopy(memory.state_dict()))
    batch, rows = F.normalize(torch.randn(3, 4)).requires_grad_(), torch.tensor([1, 1, 4])
    with no_host_reads():
        loss = UnifiedContrastiveLoss()(batch, rows, memory)
        memory.update(batch, rows)
        loss.sum().backward()
    assert [name for name, now in memory.named_buffers() if now is not buffers[name]] == []


def test_gem_is_a_cubic_mean_and_reads_files_without_it_as_a_mean():
    maps, plain, gem = torch.randn(2, 4, 3, 5).relu(), EmbeddingNeck(4), EmbeddingNeck(4, gem=True)
    assert_close(gem.eval()(maps), F.normalize(maps.pow(3).mean((2, 3)) ** (1 / 3)))
    plain, gem = (nn.ModuleDict(dict(neck=neck)).eval() for neck in (plain, gem))
    gem.load_state_dict(fit_to(plain.state_dict(), gem.state_dict()))
    assert_close(gem["neck"](maps), plain["neck"](maps))
