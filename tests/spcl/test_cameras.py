"""The camera-aware distance, and the approximate search."""

import sys

import numpy as np
import pytest
import torch
from sklearn.metrics import adjusted_rand_score
from torch.nn import functional as F
from torch.testing import assert_close

from benchmarks.spcl_scale import make_features
from mmext.messages import StackError
from mmext_spcl import pseudo_labels
from mmext_spcl.core import neighbours
from mmext_spcl.core.approximate import approximate_neighbours
from mmext_spcl.core.clustering import Clustering
from mmext_spcl.core.reciprocal import centred
from tests.helpers import DEVICES
from tests.spcl.test_clustering import blobs, densified, graph_of


def plain_ca_jaccard(features, cameras):
    """The paper's equations, with its 5, 20, 2 and 4 neighbours. A row is its own neighbour."""
    distance, rows = (2 - 2 * features @ features.T).numpy(), range(len(features))
    within, outside = (
        [[j for j in distance[i].argsort() if (cameras[j] == cameras[i]) == same] for i in rows]
        for same in (True, False)
    )
    encodings = np.zeros_like(distance)
    for i in rows:
        members = [j for j in within[i][:6] if i in within[j][:6]]
        members += [j for j in outside[i][:21] if i in outside[j][:21]]
        encodings[i, members] = np.exp(-distance[i, members]) / np.exp(-distance[i, members]).sum()
    v = np.stack([encodings[within[i][:2] + outside[i][:4]].mean(0) for i in rows])
    return 1 - np.minimum(v[:, None], v).sum(2) / np.maximum(v[:, None], v).sum(2)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("cameras", [np.arange(150) % 6, np.arange(150) % 50, np.arange(150)])
def test_the_distance_follows_its_equations(cameras, device):
    features = F.normalize(blobs(len(cameras)) + 0.4)  # no clear strangers, as in real features
    found = graph_of(features.to(device), 1.0, cameras, camera_aware=True)
    np.testing.assert_allclose(densified(found), plain_ca_jaccard(features, cameras), atol=1e-5)


def test_both_exact_searches_pass_over_a_rows_camera():
    features, cameras = blobs(60), (torch.arange(60) > 5).long()
    tiles = neighbours.search_tiles(features, 10, cameras, side=7)
    np.testing.assert_array_equal(tiles, neighbours.search_bands(features, 10, cameras))
    assert sorted(tiles[59]) == [0, 1, 2, 3, 4, 5, 59, 59, 59, 59]


def test_centring_removes_a_cameras_shrunk_offset():
    features, cameras = blobs(100), torch.arange(100) % 3 * 2 - 1
    expected = features.clone()
    for camera in (-1, 1, 3):
        own = cameras == camera
        expected[own] -= (features[own].mean(0) - features.mean(0)) * own.sum() / (own.sum() + 30)
    assert_close(centred(features, cameras), F.normalize(expected))


@pytest.mark.parametrize("option", ["camera_aware", "centre_cameras"])
def test_each_option_finds_identities_under_a_camera_bias(option):
    identities, cameras = torch.arange(720) // 18, torch.arange(720) % 3
    features = torch.randn(40, 64)[identities] + 0.85 * torch.randn(3, 64)[cameras]
    features += 0.5 * torch.randn(720, 64)
    plain, aware = (
        pseudo_labels(features, 0.5, cameras=cameras, independence=False, **{option: on}).labels
        for on in (False, True)
    )
    assert (
        adjusted_rand_score(identities, plain) < 0.7 < 0.9 < adjusted_rand_score(identities, aware)
    )


@pytest.mark.parametrize(
    "cameras", [None, np.full(200, -1), np.full(200, 3), np.arange(200) % 2 - 1]
)
def test_without_two_known_cameras_the_options_do_nothing(cameras):
    found = pseudo_labels(blobs(200), cameras=cameras, camera_aware=True, centre_cameras=True)
    assert torch.equal(found.labels, pseudo_labels(blobs(200)).labels)


@pytest.mark.parametrize(
    "camera_of",
    [
        lambda rows, ids: rows % 401 == 0,
        lambda rows, ids: rows % 10 == 0,
        lambda rows, ids: ids % 4,
        lambda rows, ids: torch.where(ids < 30, ids, rows) % 4,
        lambda rows, ids: ids,
    ],
    ids=["three strays", "a tenth", "nobody moves", "half do not move", "a camera each"],
)
def test_cameras_that_share_few_identities_do_no_harm(camera_of):
    identities = torch.arange(1200) // 20
    features = torch.randn(60, 128)[identities] + 0.5 * torch.randn(1200, 128)
    cameras = camera_of(torch.arange(1200), identities).long()
    options = dict(camera_aware=True, centre_cameras=True, independence=False, compactness=False)
    found = pseudo_labels(features, cameras=cameras, **options)
    assert adjusted_rand_score(identities, found.labels) > 0.95


def test_a_tiny_collection_is_grouped():
    found = pseudo_labels(blobs(3), cameras=[0, 1, 1], camera_aware=True, centre_cameras=True)
    assert found.labels.tolist() == [0, 1, 2]


@pytest.mark.parametrize("apart", [None, torch.arange(10_000) % 3])
def test_faiss_finds_most_neighbours_and_the_same_in_parts(apart):
    features, _ = make_features(10_000, 32)
    found = approximate_neighbours(features, 6, apart)
    exact = neighbours.nearest_neighbours(features, 6, apart)
    assert found[:, 0].tolist() == list(range(10_000))
    assert 0.85 < (found[:, :, None] == exact[:, None]).any(1).mean() < 1
    assert apart is None or (apart[found[:, 1:]] != apart[:, None]).all()
    part = approximate_neighbours(features, 6, apart, range(4000, 7000))
    np.testing.assert_array_equal(part, found[4000:7000])


def test_a_missing_faiss_is_named_before_any_work(monkeypatch):
    monkeypatch.setitem(sys.modules, "faiss", None)
    with pytest.raises(StackError, match="pip install faiss-cpu"):
        Clustering(approximate=True)
