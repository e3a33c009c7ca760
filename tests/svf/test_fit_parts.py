"""The mathematics of a fit, against independent oracles."""

import numpy as np
import pytest
import torch
from sklearn.linear_model import Ridge
from torch.nn import functional as F

from mmext.data.masks import IGNORE
from mmext_svf.core.fitting.examples import SAMPLES, Example
from mmext_svf.core.fitting.fit import measurably_better
from mmext_svf.core.fitting.folds import assign_folds, likeness, near_duplicates, parts_look_alikes
from mmext_svf.core.fitting.network import LayeredViT
from mmext_svf.core.fitting.presence import calibrate
from mmext_svf.core.fitting.ridge import CELLS, cell_shares, moments, solve
from mmext_svf.core.fitting.scale import Scale


def test_the_features_are_the_blocks_own():
    network = LayeredViT("test_vit.r160_in1k", False).eval()
    images = torch.randn(2, 3, 48, 80)
    maps = [F.normalize(x) for _, x in network.encode(images, [1, 3, 5])]
    torch.testing.assert_close(network(images), torch.cat(maps, 1).movedim(1, 3))


def test_shares_leave_out_ignored_pixels():
    labels = torch.tensor([[0, 1, 2, 2], [1, 1, IGNORE, 2]], dtype=torch.uint8)
    assert cell_shares(labels, 3, 1, 2)[:, 0].tolist() == [[0.25, 0], [0.75, 0], [0, 0.75]]


def test_summed_moments_give_scikit_learns_weighted_ridge():
    features, weights = torch.randn(3, 4, 5, 6), torch.tensor([1.0, 3.0, 2.0, 5.0])
    labels = torch.randint(3, (3, 4 * CELLS, 5 * CELLS))
    shares = F.one_hot(labels, 4).movedim(3, 1).float()
    shares[0, :, :CELLS] = 0  # a row of ignored patches
    head = solve(sum(moments(features[[i]], shares[[i]], weights) for i in range(3)), 0.1)

    x = features.reshape(-1, 6)[5:]
    y = shares.view(3, 4, 4, CELLS, 5, CELLS).permute(0, 2, 4, 1, 3, 5).reshape(60, 4, -1)[5:]
    w = y.mean(2) @ weights
    ridge = Ridge(0.1 * float(w.sum())).fit(x, y.flatten(1), w)
    expected = torch.tensor(ridge.predict(x)).view_as(y).float()
    on_class = (w[:, None, None] * y * expected).sum((0, 2)) / (w @ y.sum(2))
    found = torch.tensordot(x, head[:-1], 1) + head[-1]
    torch.testing.assert_close(
        found[:, :3], (expected / on_class[:, None])[:, :3], rtol=0, atol=1e-4
    )
    assert not head[:, 3].any()


def test_augmented_labels_stay_on_their_pixels():
    labels = np.zeros((6 * SAMPLES, 9 * SAMPLES), np.uint8)
    labels[10:50, 20:60] = 1
    image = np.zeros((6 * 8, 9 * 8, 3), np.uint8)
    image[5:25, 10:30, 2] = 255
    rng, areas = np.random.default_rng(0), set()
    for _ in range(20):
        crop = Example(image, labels).augmented(5, rng)
        is_red = (
            (crop.image[..., 2].astype(int) - crop.image[..., 0] > 100).repeat(2, 0).repeat(2, 1)
        )
        assert (is_red != (crop.labels == 1)).mean() < 0.02
        areas.add(int(is_red.sum()))
    assert len(areas) > 10


def test_shifted_frames_are_grouped_but_a_fixed_cameras_defects_are_not():
    scene, other = F.normalize(torch.randn(2, 8, 8, 32), dim=3)
    spot = torch.zeros(8, 8)
    spot[2, 2] = 1
    defects = [torch.where(spot[..., None] > 0, other[i, 0], scene) for i in range(3)]
    features = [*defects, defects[0].roll(2, 1)]
    groups = near_duplicates(likeness(features, [spot, spot, spot, spot.roll(2, 1)]))
    assert groups.tolist() == [0, 1, 2, 0]


def test_where_all_images_look_alike_only_copies_are_grouped():
    alike = np.full((4, 4), 0.93)
    alike[0, 3] = alike[3, 0] = 0.99
    groups = near_duplicates(alike)
    assert groups.tolist() == [0, 1, 2, 0]
    assert parts_look_alikes(alike, groups)
    assert not parts_look_alikes(alike - 0.05, groups)


def test_folds_keep_groups_whole_and_part_a_rare_class():
    groups = np.arange(24) // 2
    for second in range(2, 24, 2):
        shows = np.column_stack([np.ones(24, bool), np.isin(np.arange(24), [0, second])])
        folds = assign_folds(groups, shows)
        assert (folds[::2] == folds[1::2]).all()
        assert folds[0] != folds[second]
        assert np.bincount(folds).tolist() == [4] * 6


def test_presence_is_calibrated():
    lead = 3 * torch.randn(4000, 2)
    truth = (0.7 * lead - 2).sigmoid()
    found = torch.stack(
        [lead, torch.rand_like(lead), torch.randn_like(lead), torch.ones_like(lead)], 2
    )
    weights = calibrate(found, torch.rand_like(lead) < truth, 0.5)
    assert ((found * weights).sum(2).sigmoid() - truth).abs().max() < 0.07


@pytest.mark.parametrize(
    ("gains", "groups", "helps"),
    [
        ([2, 3, 1, 2, 4, 1], range(6), True),
        ([0.2] * 6, range(6), False),
        ([30, -3, -4, -2, -3, -3], range(6), False),
        ([4] * 10 + [-4, -4], [0] * 10 + [1, 2], False),
    ],
)
def test_only_a_gain_across_distinct_images_counts(gains, groups, helps):
    before = np.tile([50.0, 100], (len(gains), 1, 1))
    after = before + np.array(gains)[:, None, None] * [1, 0]
    assert measurably_better(before, after, np.array(groups)) is helps


def test_only_small_objects_in_large_images_are_tiled():
    small, large = np.zeros((2, 900, 1200), np.uint8)
    small[20:30, 20:30], small[870:880, 1170:1180], large[100:700, 100:900] = 1, 2, 1
    assert Scale.of([large], 112, 14, None).share == pytest.approx(600 * 800 / large.size)
    assert Scale.of([small], 112, 14, 0).share is not None
    scale = Scale.of([small], 112, 14, None)
    assert scale == Scale(112)
    shown = [int(small[region].max()) for region in scale.regions(small, 6)]
    assert shown == [1, 2, 0, 0, 0, 0]
