"""Training and scoring through the Runner and mmseg's scripts."""

import json
from pathlib import Path

import mmseg
import numpy as np
import pytest
import torch
from mmseg.structures import SegDataSample
from PIL import Image
from typer.testing import CliRunner

from mmext.data.images import read_image
from mmext.io.weights import read_weights, under_prefix
from mmext_app.demo import svf
from mmext_app.demo.scenes import CLASSES, write_masks
from mmext_app.main import app
from mmext_svf.core.backbones import FewShotResNet
from mmext_svf.core.canvas import as_sample
from mmext_svf.core.heads import Prediction
from mmext_svf.core.scores import iou, overlap
from mmext_svf.datasets.transforms import FitToCanvas
from tests.helpers import assert_same_tensors, load_config, make_runner, run_script
from tests.svf.oracles import assert_moved_by_gradients, counted_scores
from tests.svf.small import BAM, OWN, PSPNET, quick

TOOLS = Path(mmseg.__file__).parent / ".mim/tools"


@pytest.fixture
def runner(tmp_path, scenes, resnet_file):
    def make(config=OWN, folder="run", data_root=scenes, **more):
        return make_runner(config, tmp_path / folder, quick(config, data_root, resnet_file, **more))

    return make


@pytest.fixture(scope="module")
def base(tmp_path_factory, scenes, resnet_file):
    root = tmp_path_factory.mktemp("base")
    make_runner(PSPNET, root / "fold0", quick(PSPNET, scenes, resnet_file)).train()
    return root


def test_mmsegs_own_scripts(tmp_path, scenes, resnet_file, monkeypatch):
    monkeypatch.chdir(tmp_path)
    load_config(OWN, quick(OWN, scenes, resnet_file)).dump("mine.py")
    run_script(TOOLS / "train.py", "mine.py", "--cfg-options", "fold=2")
    assert Path("work_dirs/mine/fold2/singular_values.png").is_file()
    log = run_script(
        *(TOOLS / "test.py", "mine.py", "work_dirs/mine/fold2", "--cfg-options", "fold=2"),
        *("--out", "out", "--show-dir", "shown"),
    )
    assert "scored at original size; trained without the images" in log
    episodes = json.loads(Path("out/episodes.json").read_text())["episodes"]
    assert {row["class"] for row in episodes} == set(CLASSES[6:9])
    assert len(list(Path("shown").rglob("*.png"))) == len(episodes) == 12
    assert {read_image(Path("out", row["mask"])).shape[:2] for row in episodes} == {(24, 48)}


def test_scores_equal_a_plain_count_for_any_batch_and_workers(runner, tmp_path):
    trained = runner(**{"test_evaluator.output_dir": str(tmp_path / "out")})
    trained.train()
    classifier = trained.model.decode_head.cls_meta[-1]
    logits = trained.model.eval().test_step(next(iter(trained.test_dataloader)))[0].seg_logits.data
    classifier.bias.data[1] -= (logits[1] - logits[0]).median().item()  # predict some of each
    trained.save_checkpoint(str(tmp_path), "even.pth")
    scores = trained.test()

    assert scores["fewshot/mIoU"] > 0
    assert scores == pytest.approx(counted_scores(tmp_path / "out"))
    loader = dict(test_dataloader=dict(batch_size=5, num_workers=2))
    again = runner(load_from=str(tmp_path / "even.pth"), **loader).test()
    assert again["fewshot/mIoU"] == pytest.approx(scores["fewshot/mIoU"], abs=0.1)

    options = {"test_dataloader.dataset.absent": True, "test_evaluator.output_dir": str(tmp_path)}
    both = runner(load_from=str(tmp_path / "even.pth"), **options).test()
    assert both["fewshot/mIoU"] == pytest.approx(scores["fewshot/mIoU"], abs=0.1)
    listed = json.loads((tmp_path / "episodes.json").read_text())
    present, absent = (
        [read_image(tmp_path / row["mask"]).any() for row in listed[key]]
        for key in ("episodes", "absent")
    )
    assert both["fewshot/absent-marked"] == pytest.approx(100 * sum(absent) / len(present))
    assert both["fewshot/present-empty"] == pytest.approx(100 - 100 * sum(present) / len(present))
    for row, original in zip(listed["absent"], listed["episodes"], strict=True):
        assert (row["class"], row["supports"]) == (original["class"], original["supports"])
        with Image.open(row["query"].replace("images", "masks").replace(".jpg", ".png")) as labels:
            assert not labels.histogram()[CLASSES.index(row["class"]) + 1]


def test_training_learns_to_segment_what_the_support_shows(runner, tmp_path):
    write_masks(tmp_path / "data", train=48, val=24, height=24)
    resnet = dict(name="resnet18", layers=(1, 1, 1, 1), channels=(64, 16, 16, 16))
    torch.save(FewShotResNet(**resnet).state_dict(), tmp_path / "resnet.pth")
    backbone = dict(backbone=dict(resnet, pretrained=str(tmp_path / "resnet.pth")))
    options = {
        "data_root": str(tmp_path / "data"),
        "size": (33, 65),
        "model": dict(backbone=backbone, decode_head=dict(in_channels=(16, 16, 16), channels=24)),
        "optim_wrapper.optimizer.lr": 3e-3,
        "train_cfg.max_epochs": 16,
        "default_hooks.checkpoint.interval": 16,
    }
    trained = runner(**options)
    trained.train()
    # Marking both shapes, whatever the support shows, would score about 50.
    assert trained.test()["fewshot/mIoU"] > 60
    control = {"load_from": trained.work_dir, "test_dataloader.dataset.wrong_supports": True}
    assert runner(**options, **control).test()["fewshot/mIoU"] < 20


def test_ignored_pixels_count_nowhere():
    counts = overlap(torch.tensor([1, 1, 0, 0, 0, 1, 0]), torch.tensor([1, 0, 1, 0, 0, 255, 255]))
    np.testing.assert_allclose(iou(counts[None]), [50, 100 / 3])


@pytest.mark.parametrize(("authors_protocol", "least"), [(False, 0.999), (True, 0.85)])
def test_a_perfect_prediction_lands_on_the_original_mask(runner, authors_protocol, least):
    mask = np.zeros((258, 190), np.uint8)
    mask[122:250, 66:180] = 1
    fitted = FitToCanvas(129, authors_protocol)(as_sample(np.dstack([mask] * 3), mask))
    perfect = torch.from_numpy(fitted["gt_seg_map"] == 1).float()[None, None]
    meta = {key: fitted[key] for key in ("ori_shape", "content_shape", "authors_protocol")}
    prediction = Prediction(torch.cat([1 - perfect, perfect], 1), perfect)
    (sample,) = runner().model.to_samples(prediction, (129, 129), [SegDataSample(metainfo=meta)])
    intersection, union = overlap(sample.pred_sem_seg.data[0], torch.from_numpy(mask))[1]
    assert intersection / union > least


def test_bam_tunes_singular_values_and_leaves_the_base_learner_alone(runner, base):
    bam = runner(BAM, **{"model.base_checkpoint": str(base / "fold{fold}")})
    state = {key: value.cpu() for key, value in bam.train().state_dict().items()}
    pspnet = read_weights(base / "fold0")
    assert_same_tensors(under_prefix(state, "base_backbone."), under_prefix(pspnet, "backbone."))
    assert_same_tensors(under_prefix(state, "base_learner."), under_prefix(pspnet, "decode_head."))
    for key, value in under_prefix(state, "backbone.").items():
        if key.endswith(".S"):
            assert_moved_by_gradients(value, state[f"backbone.{key[:-1]}initial"])
        elif "_factors" not in key:
            assert torch.equal(value, pspnet[f"backbone.{key}"])
    tested = runner(BAM, load_from=bam.work_dir).test()  # its base_checkpoint does not exist
    assert tested["fewshot/FB-IoU"] == bam.test()["fewshot/FB-IoU"]


@pytest.mark.parametrize(
    ("checkpoint", "overrides", "message"),
    [
        ("fold{fold}", dict(fold=1), r"No checkpoint at .*fold1.*pspnet config first"),
        ("fold0", dict(fold=1), f"base_checkpoint was trained on {CLASSES[3]}"),
        (
            "fold0",
            dict(novel_classes=CLASSES[0], novel_images="background"),
            "other classes than this run's",
        ),
        (None, {}, "BAM needs base_checkpoint"),
    ],
)
def test_wrong_base_weights_stop_the_run_before_a_step(
    runner, base, checkpoint, overrides, message
):
    bam = runner(
        BAM, **overrides, **{"model.base_checkpoint": checkpoint and str(base / checkpoint)}
    )
    with pytest.raises((ValueError, FileNotFoundError), match=message):
        bam.train()
    assert bam.iter == 0


def test_another_folds_weights_are_refused(runner):
    trained = runner()
    trained.train()
    with pytest.raises(ValueError, match=f"trained on {CLASSES[3]}.*novel classes here"):
        runner(fold=1, load_from=trained.work_dir).test()


def test_each_epoch_has_new_episodes_whatever_the_workers(runner):
    def epochs(workers, numbers):
        loader = runner(**{"train_dataloader.num_workers": workers}).train_dataloader
        for number in numbers:
            loader.sampler.set_epoch(number)
            yield torch.cat([batch["inputs"]["supports"] for batch in loader])

    first, second = epochs(2, (0, 1))
    assert not torch.equal(first, second)
    assert torch.equal(second, *epochs(0, (1,)))


def test_the_folds_command(tmp_path, scenes, resnet_file):
    load_config(OWN, quick(OWN, scenes, resnet_file)).dump(tmp_path / "mine.py")
    command = f"folds {tmp_path}/mine.py --fold 1 --fold 3 --seed 0 --seed 1 --work-dir {tmp_path}"
    assert CliRunner().invoke(app, command).exit_code == 0
    table = (tmp_path / "folds.md").read_text()
    assert table.startswith("| Fold 1 | Fold 3 | Mean | FB-IoU |")
    assert table.count("±") == 4
    saved = (tmp_path / "fold3/epoch_1.pth").stat().st_mtime_ns
    assert table in CliRunner().invoke(app, command).output
    assert (tmp_path / "fold3/epoch_1.pth").stat().st_mtime_ns == saved
    for more, cause in (
        ("--cfg-options shots=1 size=41", "pipeline.0.size was 33 and is now 41"),
        (f"--checkpoint {tmp_path}/fold1", "cannot serve several folds"),
    ):
        assert cause in str(CliRunner().invoke(app, f"{command} {more}").exception)


def test_a_support_smaller_than_the_stride_still_counts(runner):
    model, masks = runner().model.cpu(), torch.zeros(1, 1, 33, 33)
    model.init_weights()
    masks[..., 3:6, 11:14] = 1
    supports = model.eval().encode_supports(torch.randn(1, 1, 3, 33, 33), masks)
    assert supports.prototypes.any()
    assert supports.deep.any()


def test_the_demo_reports_its_scores(tmp_path, monkeypatch):
    # Three steps learn nothing, so the head starts out marking everything, whose score is known.
    marking = load_config(svf.CONFIG, {"model.decode_head.foreground_share": 1 - 1e-9})
    marking.dump(tmp_path / "marking.py")
    monkeypatch.setattr(svf, "CONFIG", tmp_path / "marking.py")
    results = svf.run(tmp_path, images=12, epochs=1)
    masks = np.stack([Image.open(path) for path in (tmp_path / "data/masks/val").iterdir()])
    shares = [(masks == label).mean((1, 2)) for label in (1, 2, 3)]
    expected = pytest.approx(100 * np.mean([share[share > 0].mean() for share in shares]))
    assert [(row.before, row.after) for row in results] == [(expected, expected)] * 2
    assert len(read_image(tmp_path / "episodes.png")) > 4 * 192
