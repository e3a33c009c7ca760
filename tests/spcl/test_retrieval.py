import numpy as np
import pytest
import torch
from sklearn.metrics import average_precision_score
from torch.nn import functional as F

from benchmarks import reference_spcl
from mmext_spcl import evaluate_retrieval
from tests.helpers import DEVICES


def plain_scores(distance, ids, cams):
    rows = []
    for q, row in enumerate(distance):
        gallery_ids, gallery_cams = ids[len(distance) :], cams[len(distance) :]
        counts = (gallery_ids != -1) & ~((gallery_ids == ids[q]) & (gallery_cams == cams[q]))
        row, right = row[counts], (gallery_ids == ids[q])[counts]
        if right.any():
            ranks = np.flatnonzero(right[np.lexsort((right, row))]) + 1
            hits = (ranks[0] <= k for k in (1, 5, 10))
            rows.append((average_precision_score(right, -row), *hits, len(ranks) / ranks[-1]))
    scores = dict(zip(("mAP", "R1", "R5", "R10", "mINP"), np.mean(rows, axis=0), strict=True))
    return {**scores, "skipped_queries": len(distance) - len(rows)}


def split(count, *columns):
    return [part for column in columns for part in (column[:count], column[count:])]


@pytest.mark.parametrize("device", DEVICES)
def test_scores_match_the_authors(golden, device):
    columns = (golden[key].to(device) for key in ("features", "ids", "cams"))
    scores = evaluate_retrieval(*split(int(golden["num_query"]), *columns))
    assert scores["mAP"] == pytest.approx(golden["mAP"].item(), abs=1e-6)
    assert [scores[f"R{k}"] for k in (1, 5, 10)] == pytest.approx(golden["cmc"].tolist())


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("cameras", [True, False])
def test_ties_junk_and_skipped_queries_in_bands(seed, cameras, monkeypatch):
    monkeypatch.setattr("mmext_spcl.core.blocks.BLOCK_ELEMENTS", 300)
    torch.manual_seed(seed)
    ids, cams = torch.randint(-1, 40, (130,)), torch.randint(3, (130,))
    features = (torch.randn(41, 16)[ids] + torch.randn(130, 16)).sign() / 4
    distance = -(features[:40] @ features[40:].T).numpy()
    expected = plain_scores(distance, ids.numpy(), cams.numpy() if cameras else np.arange(130))
    assert expected["skipped_queries"] > 0
    columns = (features, ids, cams) if cameras else (features, ids)
    assert evaluate_retrieval(*split(40, *columns)) == pytest.approx(expected)


def test_reranking_equals_the_reference_version(golden, monkeypatch):
    monkeypatch.setattr("mmext_spcl.core.blocks.BLOCK_ELEMENTS", 20_000)
    features, ids, cams = (golden[key][:700] for key in ("features", "ids", "cams"))
    squared = (2 - 2 * features @ features.T).numpy()
    squared /= squared.max(1, keepdims=True)
    distance = (0.7 * reference_spcl.jaccard(squared, 21, 11, 6) + 0.3 * squared)[:100, 100:]
    scores = evaluate_retrieval(*split(100, features, ids, cams), rerank=True)
    assert scores == pytest.approx(plain_scores(distance, ids.numpy(), cams.numpy()), abs=1e-4)


def test_collapsed_features_do_not_score_well():
    assert evaluate_retrieval(*split(20, torch.ones(40, 3), torch.arange(40) % 20))["R10"] == 0


@pytest.mark.parametrize(
    ("ids", "cams", "cause"),
    [
        (([0, 1], [0, 1]), ([0, 0], [0, 0]), "its own camera"),
        (([0, 1], [2, 3]), (None, None), "none of their identities"),
        (([0, 1], [0, 1]), ([0, 0], None), "both query and gallery"),
        (([0], [0, 1]), (None, None), r"query_ids must have shape \(2,\)"),
    ],
)
def test_unscorable_input_names_the_cause(ids, cams, cause):
    with pytest.raises(ValueError, match=cause):
        evaluate_retrieval(*F.normalize(torch.randn(2, 2, 4)), *ids, *cams)
