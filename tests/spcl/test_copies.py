"""Repeated rows and crowds of similar ones: their labels, and what they cost."""

import tracemalloc

import numpy as np
import pytest
import torch

from benchmarks import reference_spcl
from benchmarks.reference_spcl import same_partition
from benchmarks.spcl_scale import make_copies, make_features
from mmext_spcl import evaluate_retrieval, pseudo_labels
from mmext_spcl.core import jaccard
from mmext_spcl.core.clustering import Clustering
from mmext_spcl.core.copies import thin_copies
from tests.helpers import DEVICES
from tests.spcl.test_clustering import with_duplicates

COUNT, WIDTH = 4000, 64
CAMERAS = dict(cameras=torch.arange(COUNT) % 3, camera_aware=True, centre_cameras=True)


def labels_and_peak(features, **options):
    with pytest.MonkeyPatch.context() as patch:
        # Or its reserve would be the peak.
        patch.setattr("mmext_spcl.core.blocks.BLOCK_ELEMENTS", 2**17)
        pseudo_labels(features[:100])  # loads the compiled loops
        tracemalloc.start()
        labels = pseudo_labels(features, **options).labels
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    return labels, peak


@pytest.fixture(scope="module")
def ordinary_peak():
    return labels_and_peak(make_features(COUNT, WIDTH)[0])[1]


@pytest.mark.parametrize(
    ("sets", "noise", "options"),
    [
        (1, 0, {}),
        (1, 1e-6, {}),
        (1, 5e-3, {}),
        (20, 0, {}),
        (20, 1e-3, {}),
        (1, 0, dict(eps=0.1, k2=1)),
        (1, 0, CAMERAS),
        (7, 1e-3, CAMERAS),
        (1, 0, dict(CAMERAS, cameras=torch.arange(COUNT) % 200)),
    ],
)
def test_copies_share_a_group_in_the_memory_of_ordinary_rows(ordinary_peak, sets, noise, options):
    labels, peak = labels_and_peak(make_copies(COUNT, WIDTH, sets, noise), **options)
    assert torch.equal(labels[200 + sets :], labels[200:-sets])
    assert labels.bincount().all()
    assert peak < ordinary_peak


@pytest.mark.parametrize("options", [{}, dict(k2=3)])
def test_a_crowd_round_a_few_clean_rows_is_not_compared_in_pairs(ordinary_peak, options):
    labels, peak = labels_and_peak(make_copies(COUNT, 256, noise=0.3, spread=0.3), **options)
    assert labels.bincount().max() > COUNT / 2
    assert peak < 2 * ordinary_peak


@pytest.mark.parametrize(
    ("features", "options"),
    [
        (with_duplicates(240), dict(k1=16, eps=0.55)),
        *(
            (make_copies(600, 256, noise=0.3, spread=0.3), options)
            for options in ({}, dict(eps=0.35), dict(k2=3), dict(k2=2, eps=0.7))
        ),
    ],
)
def test_crowds_get_the_reference_partition(features, options):
    labels, alpha = reference_spcl.pseudo_labels(features, **options)
    result = pseudo_labels(features, **options)
    assert same_partition(result.labels, labels)
    assert result.alpha == pytest.approx(alpha)


@pytest.mark.parametrize("device", DEVICES)
def test_the_filter_never_parts_copies(device, forms):
    features = make_copies(600, WIDTH, sets=80).to(device)
    labels = pseudo_labels(features, alpha=2.0).labels  # no cluster is that independent
    assert same_partition(labels.cpu(), np.r_[:200, 200 + np.arange(400) % 80])


@pytest.mark.parametrize("approximate", [False, True])
def test_only_as_many_copies_are_searched_as_can_be_neighbours(approximate):
    found = Clustering(approximate=approximate).neighbourhoods(make_copies(100_000, 32, 3, 1e-3))
    assert len(found.features) == 200 + 3 * 31


def test_close_rows_are_no_copies_if_all_rows_are_close():
    features = torch.nn.functional.normalize(1 + 1e-3 * make_features(2000, WIDTH)[0])
    assert thin_copies(features, 2, 2).stand_ins.tolist() == list(range(2000))


def test_reranking_ties_copies_without_comparing_them(monkeypatch):
    compared, distances = [], jaccard.Index.distances

    def counted(*args):
        compared.append(distances(*args))
        return compared[-1]

    monkeypatch.setattr(jaccard.Index, "distances", counted)
    copies = make_copies(2200, WIDTH)
    identities = torch.cat([torch.arange(2, 202), torch.arange(2000) % 2])
    scores = evaluate_retrieval(
        copies[-500:], copies[:-500], identities[-500:], identities[:-500], rerank=True
    )
    assert scores["mAP"] == pytest.approx(0.5)  # half of the tied copies are right
    assert 0 < sum(part.nnz for part in compared) <= 500 * (200 + 21)
