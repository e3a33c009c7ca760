import subprocess
import sys
import threading
import tracemalloc

import numpy as np
import pytest
import torch
from scipy import sparse
from sklearn.cluster import DBSCAN
from torch.nn import functional as F
from torch.profiler import profile

from benchmarks import reference_spcl
from benchmarks.reference_spcl import same_partition
from benchmarks.spcl_scale import make_copies, make_features
from mmext.kernels import gpu_forms
from mmext_spcl import pseudo_labels
from mmext_spcl.core import jaccard, neighbours, parallel
from mmext_spcl.core.clustering import Clustering
from mmext_spcl.core.dbscan import dbscan
from mmext_spcl.core.jaccard import encode, jaccard_graph, pair_distances
from mmext_spcl.core.statistics import cluster_statistics
from tests.helpers import DEVICES


def densified(graph):
    dense, entries = np.ones(graph.shape, np.float32), graph.tocoo()
    dense[entries.row, entries.col] = entries.data
    return dense


def graph_of(features, radius, cameras=None, **options):
    """Every distance up to the radius: each row is a group, whose one pair is known."""
    encodings = encode(Clustering(**options).neighbourhoods(features, cameras))
    count = encodings.shape[0]
    own = pair_distances(encodings, sparse.eye_array(count, format="csr"))
    return jaccard_graph(encodings, radius, own, np.arange(count), 1)


def blobs(count, seed=0):
    torch.manual_seed(seed)
    centres = torch.randn(count // 12 + 1, 16)
    return F.normalize(
        centres[torch.randint(len(centres), (count,))] + 0.6 * torch.randn(count, 16)
    )


def use_threads(monkeypatch, count):
    """Also on a few rows, and in small pieces."""
    monkeypatch.setattr(parallel, "host_cores", lambda: count)
    monkeypatch.setattr(parallel, "LEAST_ROWS", 20)
    monkeypatch.setattr(jaccard, "_PIECE", 500)


def with_duplicates(count, copies=40):
    """Entries of +-1/4 make every dot product exact, so ties are real ties."""
    features = blobs(count).sign() / 4
    features[: count // 4] = features[count // 2 : count // 2 + count // 4]
    features[-copies:] = features[0]
    return features


@pytest.mark.parametrize("device", DEVICES)
def test_everything_matches_the_authors(golden, device):
    features = golden["features"].to(device)
    graph = graph_of(features, 1.0)
    np.testing.assert_allclose(densified(graph)[:16], golden["jaccard_rows"], atol=1e-5)
    np.testing.assert_array_equal(dbscan(graph, 0.6), golden["dbscan"])
    result = pseudo_labels(features)
    assert result.labels.device == features.device
    assert same_partition(result.labels.cpu(), golden["labels"])
    assert result.alpha == pytest.approx(golden["alpha"].item())


@pytest.mark.parametrize(
    ("features", "options"),
    [
        *((blobs(300, seed), dict(k1=14)) for seed in range(4)),
        (blobs(400), dict(eps=0.45)),
        (blobs(300), dict(k1=13, k2=1, eps=0.7)),
        (blobs(300), dict(k1=14, alpha=0.99)),
        (blobs(300), dict(k1=14, independence=False)),
        (blobs(300), dict(k1=14, compactness=False, alpha=0.99)),
        (with_duplicates(240, copies=15), dict(k1=16, eps=0.55)),
        *((blobs(count), {}) for count in (1, 3, 5, 20)),
    ],
)
def test_the_partition_equals_the_reference_one(features, options, monkeypatch):
    use_threads(monkeypatch, 3)
    k1, k2 = options.get("k1", 30), options.get("k2", 6)
    distance = reference_spcl.jaccard(
        (2 - 2 * features @ features.T).numpy(), k1, round(k1 / 2) + 1, k2
    )
    np.testing.assert_allclose(
        densified(graph_of(features, 1.0, k1=k1, k2=k2)), distance, atol=1e-5
    )
    for radius in (0.31, 0.62, 0.87):  # a radius lets the index leave keys out
        clear = abs(distance - radius) > 1e-5
        found = densified(graph_of(features, radius, k1=k1, k2=k2))
        expected = np.where(distance <= radius, distance, 1)
        np.testing.assert_allclose(found[clear], expected[clear], atol=1e-5)
    labels, alpha = reference_spcl.pseudo_labels(features, **options)
    result = pseudo_labels(features, **options)
    assert same_partition(result.labels, labels)
    assert result.alpha == pytest.approx(alpha)
    assert result.labels.bincount().all()


@pytest.mark.parametrize("min_samples", [1, 4, 8, 500])
@pytest.mark.parametrize("by_camera", [False, True])
def test_dbscan_gives_scikit_learns_labels(min_samples, by_camera):
    graph = graph_of(blobs(400), 0.8, torch.arange(400) % 3, k1=12, camera_aware=by_camera)
    assert (graph != graph.T).nnz == 0
    for eps in (0.2, 0.4, 0.55, 0.7):
        oracle = DBSCAN(eps, min_samples=min_samples, metric="precomputed")
        expected = oracle.fit_predict(densified(graph))
        np.testing.assert_array_equal(dbscan(graph, eps, min_samples), expected)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("min_samples", [1, 2, 4, 8])
def test_the_pairs_left_out_change_no_cluster(seed, min_samples):
    features, radii = blobs(500, seed), (0.23, 0.41, 0.59, 0.77)
    options = dict(k1=20, min_samples=min_samples, independence=False, compactness=False)
    clustering, whole = Clustering(**options), graph_of(features, 1.0, **options)
    results = clustering.labels(clustering.neighbourhoods(features), radii)
    for eps, result in zip(radii, results, strict=True):
        expected = dbscan(whole, eps, min_samples)
        assert same_partition(result.labels, np.where(expected < 0, -1 - np.arange(500), expected))


@pytest.mark.parametrize(
    ("features", "options"),
    [
        (blobs(500), dict(k1=14)),
        (blobs(500), dict(k1=14, k2=2, camera_aware=True, centre_cameras=True)),
        (make_copies(500, 32, sets=9, noise=0.01, spread=1), dict(k1=10)),
    ],
)
def test_the_number_of_threads_changes_no_bit(features, options, monkeypatch):
    def results():
        clustering = Clustering(**options)
        found = clustering.neighbourhoods(features, torch.arange(500) % 3)
        (result,) = clustering.labels(found, [0.5])
        return encode(found).toarray(), result.labels.numpy(), result.alpha

    alone, threads = results(), threading.enumerate()
    for count in (2, 7):
        use_threads(monkeypatch, count)
        np.testing.assert_equal(results(), alone)
    assert not [t for t in threading.enumerate() if t not in threads and not t.daemon]


@pytest.mark.parametrize("device", DEVICES)
def test_both_forms_of_the_dot_products(device, monkeypatch):
    monkeypatch.setattr("mmext_spcl.core.blocks.BLOCK_ELEMENTS", 500)
    use_threads(monkeypatch, 3)
    features = blobs(100)
    pattern = sparse.csr_array((torch.rand(100, 100) < 0.1).numpy() | np.eye(100, dtype=bool))
    expected, ends = (features @ features.T)[pattern.nonzero()], (pattern.indptr, pattern.indices)
    np.testing.assert_allclose(neighbours.dots(features, *ends), expected, atol=1e-6)
    with gpu_forms():
        np.testing.assert_allclose(neighbours.dots(features.to(device), *ends), expected, atol=1e-6)


def test_loops_compile_where_no_cache_can_be_written():
    scope = {}
    exec("def double(x): return 2 * x", scope)  # Numba finds no place for a function with no file
    assert parallel.compiled(scope["double"])(2) == 4


@pytest.mark.parametrize("side", [7, 200, 1024])
def test_tiles_find_the_stably_sorted_neighbours(side):
    features = with_duplicates(333)
    expected = (
        (features @ features.T).fill_diagonal_(2).argsort(dim=1, descending=True, stable=True)
    )
    np.testing.assert_array_equal(
        neighbours.search_tiles(features, 30, side=side), expected[:, :30]
    )


@pytest.mark.parametrize("device", DEVICES)
def test_the_accelerator_search_agrees_with_the_cpu_one(device, monkeypatch):
    monkeypatch.setattr("mmext_spcl.core.blocks.BLOCK_ELEMENTS", 5000)
    features = blobs(300)
    found = neighbours.search_bands(features.to(device), 10)
    np.testing.assert_array_equal(found, neighbours.search_tiles(features, 10))


def test_nothing_is_quadratic(monkeypatch):
    monkeypatch.setattr("mmext_spcl.core.blocks.BLOCK_ELEMENTS", 2**20)
    features, _ = make_features(12_000, 32)
    pseudo_labels(features[:100])
    tracemalloc.start()
    with profile(profile_memory=True) as torch_memory:
        pseudo_labels(features)
    numpy_peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    torch_largest = max(event.self_cpu_memory_usage for event in torch_memory.events())
    assert 0 < torch_largest < numpy_peak + torch_largest < 12_000**2  # one byte per pair


def test_it_needs_neither_faiss_nor_a_toolbox():
    code = (
        "import sys; sys.modules.update(faiss=None, mmengine=None, mmdet=None); "
        "import torch, mmext_spcl; print(len(mmext_spcl.pseudo_labels(torch.randn(50, 4)).labels))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "50"


def test_a_sweep_equals_single_calls_and_scale_does_not_matter():
    features = blobs(200)
    sweep = Clustering().labels(Clustering().neighbourhoods(features), (0.3, 0.6))
    for eps, result in zip((0.3, 0.6), sweep, strict=True):
        assert torch.equal(result.labels, pseudo_labels(4 * features, eps).labels)


def test_without_clusters_all_are_outliers_and_alpha_stays_open():
    result = pseudo_labels(blobs(100), eps=0.03, k2=1)
    assert (result.labels.tolist(), result.alpha) == (list(range(100)), None)


@pytest.mark.parametrize(
    ("features", "options", "cause"),
    [
        (torch.ones(50, 4), {}, "All features are the same"),
        (torch.tensor([[1, 0], [torch.nan, 1]]), {}, "not finite, first row 1"),
        (torch.zeros(0, 4), {}, "non-empty"),
        (blobs(9), dict(eps=0.99), "between 0 and 1"),
    ],
)
def test_bad_input_names_the_cause(features, options, cause):
    with pytest.raises(ValueError, match=cause):
        pseudo_labels(features, **options)


def test_statistics():
    assert cluster_statistics(np.array([0, 0, 0, 1, 2]), np.array([7, 7, 8, 8, 9])) == dict(
        clusters=1,
        outlier_share=0.4,
        largest_cluster=3,
        identities=3,
        pair_precision=1 / 3,
        pair_recall=1 / 2,
    )
