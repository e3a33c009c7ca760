"""The shipped tracking configs, through mmdet's trackers. The detector is given its boxes."""

from pathlib import Path

import numpy as np
import pytest
import torch
from mmdet.registry import MODELS
from mmdet.structures import DetDataSample, TrackDataSample
from mmengine.registry import DefaultScope
from mmengine.runner import load_checkpoint
from mmengine.structures import InstanceData
from PIL import Image
from torch.nn import functional as F
from torch.testing import assert_close

from mmext_spcl.apis import ReIDInferencer
from mmext_spcl.models import TrackerReID
from tests.helpers import load_config
from tests.spcl.small import TINY_BACKBONE

DEEPSORT = "spcl/tracking/deepsort_faster-rcnn_spcl.py"
STRONGSORT = "spcl/tracking/strongsort_yolox_spcl.py"
COLOURS = dict(red=(220, 30, 30), blue=(30, 30, 220))
BOX = (16, 16, 48, 80)


@MODELS.register_module()
class GivenBoxes(torch.nn.Module):
    def predict(self, _, samples):
        return samples


def subject(name, seed=0):
    noise = np.random.default_rng(seed).integers(-20, 20, (64, 32, 3))
    return (noise + COLOURS[name]).astype(np.uint8)


@pytest.fixture
def reid(tmp_path, tiny_weights):
    (tmp_path / "crops").mkdir()
    for seed, name in enumerate([*COLOURS] * 60, 1):
        Image.fromarray(subject(name, seed)).save(tmp_path / f"crops/{seed}.png")
    return dict(
        init_cfg=dict(type="Pretrained", checkpoint=TINY_BACKBONE),
        overrides={"model.backbone.pretrained": tiny_weights, "size": (64, 32)},
        crops=str(tmp_path / "crops"),
    )


def track(config, reid, names, **changes):
    """Return the tracker, and the ids in each frame. One subject, or none, stands in ``BOX``."""
    cfg = load_config(config, {"model.reid": reid, **changes})
    cfg.model.detector = dict(type="GivenBoxes")
    cfg.model.tracker.reid.img_scale = (64, 32)
    if is_strong := "cmc" in cfg.model:
        cfg.model.cmc, cfg.model.postprocess_model.checkpoint = None, ""
    frames, samples = np.full((len(names), 96, 96, 3), 128, np.uint8), []
    for number, name in enumerate(names):
        boxes = torch.tensor([BOX] * bool(name), dtype=torch.float).view(-1, 4)
        if name:
            frames[number, 16:80, 16:48] = subject(name)[..., ::-1]
        meta = dict(frame_id=number, img_shape=(96, 96), scale_factor=(1.0, 1.0))
        ones = torch.ones(len(boxes))
        found = InstanceData(bboxes=boxes, scores=0.9 * ones, labels=ones.long())
        samples.append(DetDataSample(pred_instances=found, metainfo=meta))
    video = TrackDataSample()
    video.video_data_samples = samples
    with DefaultScope.overwrite_default_scope("mmdet"), torch.no_grad():
        model = MODELS.build(cfg.model).eval()
        inputs = [torch.from_numpy(frames).permute(0, 3, 1, 2)]
        (video,) = model.test_step(dict(inputs=inputs, data_samples=[video]))
    found = [frame.pred_track_instances for frame in video.video_data_samples]
    return model, [(f.bboxes[:, 1] if is_strong else f.instances_id).tolist() for f in found]


@pytest.mark.parametrize("config", [DEEPSORT, STRONGSORT])
def test_a_track_survives_empty_frames_and_goes_to_no_stranger(config, reid):
    model, ids = track(config, reid, [None, "red", "red", None, "blue", "blue", None, "red"])
    assert ids == [[], [0], [0], [], [1], [1], [], [0]]
    plain = ReIDInferencer(TINY_BACKBONE, overrides=reid["overrides"]).whitened_on(reid["crops"])
    assert_close(model.tracker.get("embeds", [0]), plain(subject("red")), atol=1e-3, rtol=0)


def test_crops_in_another_normalisation_are_refused_until_it_is_given(reid):
    raw = {"model.data_preprocessor": dict(_delete_=True, type="TrackDataPreprocessor")}
    with pytest.raises(ValueError, match=r"model\.reid\.mean"):
        track(DEEPSORT, reid, ["red"], **raw)
    told = dict(reid, mean=(0, 0, 0), std=(1, 1, 1), rgb=False)
    found, usual = (track(DEEPSORT, r, ["red"], **c)[0] for r, c in ((told, raw), (reid, {})))
    assert_close(*(model.tracker.get("embeds", [0]) for model in (found, usual)), atol=1e-3, rtol=0)


def test_a_run_gives_the_inferencers_features_at_its_own_size(spcl_run, people):
    model = TrackerReID(dict(type="Pretrained", checkpoint=str(spcl_run)))
    path = min((people / "Market-1501-v15.09.15/query").iterdir())
    pixels = torch.from_numpy(np.array(Image.open(path))).permute(2, 0, 1)
    found = model.train()((pixels[None] - model.mean) / model.std)
    assert F.cosine_similarity(found, ReIDInferencer(spcl_run)(path)) > 0.999
    with pytest.raises(ValueError, match=r"init_cfg\.checkpoint"):
        load_checkpoint(model, str(Path(spcl_run, "epoch_1.pth")))


def test_an_untrained_backbone_needs_crops(reid):
    with pytest.raises(ValueError, match=r"model\.reid\.crops"):
        TrackerReID(**dict(reid, crops=None))
