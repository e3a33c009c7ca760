"""What is known of the crops before clustering, and what is read from their features."""

import numpy as np
import pytest
import torch
from scipy.linalg import fractional_matrix_power
from torch.nn import functional as F
from torch.testing import assert_close

from mmext_spcl import evaluate_retrieval
from mmext_spcl.core.adaptive import fitted_clustering, identity_size
from mmext_spcl.core.constraints import Constraints
from mmext_spcl.core.share import share_of_start
from mmext_spcl.core.whitening import Whitening, whitened


def subjects(sizes, noise=0.5, width=64):
    generator = torch.Generator().manual_seed(0)
    identities = np.repeat(range(len(sizes)), sizes)
    centres = torch.randn(len(sizes), width, generator=generator)[identities]
    spread = noise * torch.randn(centres.shape, generator=generator)
    return F.normalize(centres + spread), identities


def at_angles(*degrees):
    angles = torch.tensor(degrees).deg2rad()
    return torch.stack([angles.cos(), angles.sin()], 1)


def partition(labels):
    return sorted(np.flatnonzero(labels == label).tolist() for label in set(labels))


def test_whitening_is_the_fourth_root_of_the_floored_covariance():
    features = F.normalize(subjects([20] * 10, width=8)[0] * torch.arange(1, 9))
    covariance = np.cov(features.T, bias=True)
    floor = (0.05 + 8 / 200) * np.trace(covariance) / 8
    matrix = fractional_matrix_power(covariance + floor * np.eye(8), -0.25)
    expected = (features - 0.999 * features.mean(0)) @ torch.tensor(matrix).float()
    assert_close(whitened(features), F.normalize(expected), atol=1e-4, rtol=0)
    assert Whitening()(features) is features


def test_known_identities_show_whitening_what_to_ignore():
    features, identities = subjects([10] * 30, noise=0.2, width=32)
    features[:, :8] = torch.randn(300, 8, generator=torch.Generator().manual_seed(1))  # a pose
    features, others = F.normalize(features), torch.tensor(identities[100:])

    def score(labels):
        (whitening := Whitening()).fit(features, labels)
        rows, own = whitening(features[100:]), torch.arange(200)
        return evaluate_retrieval(rows, rows, others, others, own, own)["mAP"]

    assert score(np.where(identities < 10, identities, -1)) > score(None) + 0.1
    assert score(np.arange(300)) == score(None)  # a lone crop varies in nothing


@pytest.mark.parametrize("count", [1, 5])
def test_identical_crops_are_whitened_to_unit_features(count):
    features = F.normalize(torch.ones(count, 8))
    assert_close(whitened(features), features, atol=1e-4, rtol=0)


@pytest.mark.parametrize("sizes", [[2] * 100, [2, 3, 4] * 30, [3] * 6, [9] * 20], ids=str)
def test_identities_of_few_images_are_found(sizes):
    features, identities = subjects(sizes)
    clustering = fitted_clustering(dict(eps="auto", k1="auto", independence=False), features)
    assert clustering.k1 == max(sizes)
    (result,) = clustering.labels(clustering.neighbourhoods(features), [clustering.eps])
    assert sum(group in partition(identities) for group in partition(result.labels.numpy())) >= (
        0.9 * len(sizes)
    )


def test_large_identities_and_given_settings_keep_their_values():
    features = subjects([60] * 10)[0]
    features[:20] = features[20:40]  # a few copies are no identities of two
    assert identity_size(features) is None
    clustering = fitted_clustering(dict(type="Hook"), features)
    assert (clustering.k1, clustering.k2, clustering.min_samples) == (30, 6, 4)
    pairs = subjects([2] * 100)[0]
    assert fitted_clustering(dict(k1=20), pairs).min_samples == 4
    assert fitted_clustering(dict(min_samples=3), pairs).min_samples == 3


def test_tracklets_stay_whole_and_concurrent_ones_apart():
    # Tracklets 0 and 1 were seen at once. 2 is nearer to 1, and the lone crop to 0.
    known = Constraints(np.array([0, 0, 1, 1, 2, 2, -1, -1]), [(0, 1)])
    features = at_angles(0, 2, 30, 32, 40, 42, -15, 90)
    groups = known.enforce(np.array([0, 1, 0, 0, 0, 0, 0, 1]), features)
    assert partition(groups) == [[0, 1, 6], [2, 3, 4, 5], [7]]
    assert_close(known.pooled(features)[known.units[0]], at_angles(1)[0])


def test_a_few_labels_name_their_clusters_and_split_a_mixed_one():
    identities = np.array([5, -1, -1, 7, -1, -1, 5, -1])
    known = Constraints(np.full(8, -1), identities=identities)
    groups = known.enforce(np.array([0] * 6 + [1] * 2), at_angles(0, 2, 4, 20, 22, 24, 90, 92))
    assert partition(groups) == [[0, 1, 2, 6, 7], [3, 4, 5]]


@pytest.mark.parametrize(("step", "groups"), [(10, 2), (1, 1)], ids=["all views", "one moment"])
def test_only_an_identity_that_is_labelled_throughout_takes_no_other_crops(step, groups):
    angles = [step * i for i in range(6)]
    features = torch.cat([F.pad(at_angles(*angles), (0, 1), value=z) for z in (0, 0.3)])
    known = Constraints(np.full(12, -1), identities=np.array([0] * 6 + [-1] * 6))
    assert len({*known.enforce(np.zeros(12, int), F.normalize(features))}) == groups


def test_a_tracklet_shares_its_label_and_no_label_joins_one_seen_beside_it():
    known = Constraints(np.array([0, 1, 1, 2]), [(0, 2)], np.array([0, 0, -1, -1]))
    groups = known.enforce(np.array([0, 1, 1, 1]), at_angles(0, 10, 11, 12))
    assert partition(groups) == [[0, 1, 2], [3]]


def test_the_start_keeps_its_share_only_where_it_finds_the_clusters():
    features, identities = subjects([10] * 110)
    views, groups = np.arange(1100) % 2, np.where(identities < 100, identities, -1)
    assert share_of_start(features, groups, views) == 0.85
    assert share_of_start(features, np.random.default_rng(0).permutation(groups), views) == 0
    assert share_of_start(features, np.full(1100, -1), views) == 0.98
    a_fifth = np.where(identities < 20, identities, -1)
    assert share_of_start(features, a_fifth, views) == round(85 / (85 + 15 / 5), 2)
