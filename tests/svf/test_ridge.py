"""Few-shot segmentation with no training."""

from dataclasses import replace

import numpy as np
import pytest
import timm
import torch
from PIL import Image
from sklearn.linear_model import Ridge
from torch.nn import functional as F
from typer.testing import CliRunner

from mmext_app.main import app
from mmext_svf.apis import inferencer
from mmext_svf.core.ridge import RidgeHead
from mmext_svf.engine.fold_runs import run_folds
from tests.helpers import DEVICES, load_config
from tests.mrmae.small import VIT_SIZES


@pytest.mark.parametrize("device", DEVICES)
def test_scores_are_those_of_a_ridge_regression(device):
    supports, query = F.normalize(torch.randn(2, 8, 5, 6)), F.normalize(torch.randn(1, 8, 5, 6))
    masks = (supports[:, 0] > 0.1).float()
    x, q = (maps.movedim(1, -1).reshape(-1, 8).numpy() for maps in (supports, query))
    fit = Ridge(0.005 * len(x), fit_intercept=False).fit(x, y := masks.flatten().numpy())
    expected = fit.predict(q) / fit.predict(x[y > 0]).mean()

    head = RidgeHead()
    encoded = head.encode([3 * supports.to(device)], masks[None].to(device))
    logits = head([query.to(device)], encoded).logits[0].flatten(1).cpu()
    np.testing.assert_allclose(logits[1] / 10, expected, atol=1e-4)
    np.testing.assert_array_equal(logits.argmax(0), expected > 0.55 * expected.max())


def test_a_query_without_the_class_stays_empty():
    supports = torch.eye(4)[torch.tensor([[0, 1], [1, 1]])].movedim(-1, 0)[None]
    head = RidgeHead()
    encoded = head.encode([supports], supports[:, :1])
    assert not head([supports.roll(1, 1) + 0.05], encoded).logits.argmax(1).any()


@pytest.fixture
def config(tmp_path, scenes):
    """The shipped config with a small ViT, whose features follow a patch's colour."""
    cfg = load_config(inferencer.TRAINING_FREE, {"data_root": str(scenes), "size": 112})
    vit = timm.create_model(cfg.model.backbone.name, **VIT_SIZES)
    torch.save(vit.state_dict(), tmp_path / "vit.pth")
    cfg.model.backbone.update(VIT_SIZES, pretrained=str(tmp_path / "vit.pth"))
    cfg.test_dataloader.num_workers = 0
    return cfg


def test_segment_needs_no_checkpoint(tmp_path, monkeypatch, config):
    monkeypatch.chdir(tmp_path)
    config.dump("small.py")
    monkeypatch.setattr(inferencer, "TRAINING_FREE", "small.py")
    red = {}
    for name, corner in dict(support=(10, 10), query=(50, 60)).items():
        red[name] = np.zeros((100, 120), bool)
        red[name][corner[0] : corner[0] + 40, corner[1] : corner[1] + 50] = True
        Image.fromarray(np.uint8(np.where(red[name][..., None], (220, 0, 0), (0, 90, 160)))).save(
            f"{name}.png"
        )
    Image.fromarray(red["support"]).save("mask.png")
    args = ["segment", "query.png", "--image", "support.png", "--mask", "mask.png"]
    CliRunner().invoke(app, args, catch_exceptions=False)
    found = np.asarray(Image.open("work_dirs/segment/masks/query.png")) > 0
    assert (found & red["query"]).sum() / (found | red["query"]).sum() > 0.7

    torch.save({}, "epoch_1.pth")
    args[1] = "epoch_1.pth"
    assert "give the queries after it" in str(CliRunner().invoke(app, args).exception)


def test_folds_scores_it_on_its_pre_trained_weights(tmp_path, config):
    config.test_dataloader.dataset.episodes = 4
    first = run_folds(config, tmp_path, [0], seeds=[0])
    config.randomness.seed = 5
    assert run_folds(config, tmp_path, [0], seeds=[0]) == first
    assert first[0][0]["fewshot/mIoU"] > 0


def test_a_pixel_goes_to_the_class_that_scores_highest(tmp_path, config):
    config.dump(tmp_path / "small.py")
    segmentor = inferencer.FewShotInferencer(config=tmp_path / "small.py")
    Image.effect_noise((40, 40), 60).save(photo := tmp_path / "a.png")
    Image.new("1", (40, 40), 1).save(mask := tmp_path / "mask.png")
    cuts_and_scores = iter(torch.tensor([[0.7, 0.8], [0.25, 0.45]]).view(2, 1, 2, 1, 1))
    segmentor.model.decode_head.register_forward_hook(
        lambda _, args, out: replace(
            out, logits=next(cuts_and_scores).to(out.logits).expand_as(out.logits)
        )
    )
    (labels,) = segmentor(photo, dict.fromkeys(("strong", "weak"), ((photo, mask),)))
    assert (labels == 1).all()


@pytest.mark.parametrize(
    "change",
    [
        dict(backbone=dict(pretrained=False)),
        dict(decode_head=dict(type="BaselineHead", in_channels=(8, 8, 8))),
    ],
)
def test_nothing_runs_on_random_weights(tmp_path, config, change):
    config.merge_from_dict(dict(model=change))
    config.dump(tmp_path / "small.py")
    with pytest.raises(ValueError, match="random weights"):
        inferencer.FewShotInferencer(config=tmp_path / "small.py")
    with pytest.raises(ValueError, match="random weights"):
        run_folds(config, tmp_path, [0], seeds=[0])
