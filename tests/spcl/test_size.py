"""The variable ``size``, and the shape that own crops give it."""

import pytest
from PIL import Image

from mmext.engine.settings import resolve
from mmext_spcl.apis import ReIDInferencer
from tests.helpers import REPO, load_config, make_runner
from tests.spcl.small import OWN, USL, quick

R18 = "spcl/own/spcl_r18_1xb32-15e_own.py"
VAL = "spcl/own/spcl_r50_val_1xb64-50e_own.py"
VERI = "spcl/spcl_r50_1xb64-50e_veri.py"


def write_crops(root, *shapes):
    for i, (height, width) in enumerate(shapes):
        (root / str(i % 2)).mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (width, height), (i, 9 * i, 0)).save(root / str(i % 2) / f"{i}.png")
    return str(root)


def sizes(cfg, earlier=None):
    """Return the height and width of training's resizing and cropping, the memory and the test."""
    resolve(cfg, earlier)
    train, test = cfg.train_dataloader.dataset, cfg.test_dataloader.dataset
    scales = (steps[1].scale[::-1] for steps in (train.memory_pipeline, test.pipeline))
    return [train.pipeline[1].scale[::-1], train.pipeline[3].crop_size, *scales]


@pytest.mark.parametrize(
    ("config", "shape", "expected"),
    [
        (OWN, (128, 64), (256, 128)),
        (OWN, (90, 25), (256, 128)),
        (OWN, (60, 40), (256, 128)),
        (OWN, (40, 44), (176, 176)),
        (OWN, (20, 70), (128, 256)),
        (R18, (100, 40), (128, 64)),
        (R18, (40, 40), (96, 96)),
    ],
)
def test_own_crops_give_their_median_shape(tmp_path, config, shape, expected):
    root = write_crops(tmp_path, (400, 4), *[shape] * 3, (4, 400))
    cfg = load_config(config, {"data_root": root})
    assert [*sizes(cfg), cfg.size] == [expected] * 5


def test_boxes_count_instead_of_their_frames(tmp_path):
    write_crops(tmp_path, (100, 200))
    (tmp_path / "boxes.csv").write_text("path,x,y,w,h\n0/0.png,5,5,30,30\n0/0.png,50,9,40,42\n")
    assert sizes(load_config(OWN, {"data_root": f"{tmp_path}/boxes.csv"})) == [(176, 176)] * 4


def test_the_papers_sizes_do_not_follow_the_data():
    assert sizes(load_config(USL)) == [(256, 128)] * 4
    assert sizes(load_config(VERI)) == [(224, 224)] * 4


@pytest.mark.parametrize(("size", "expected"), [((48, 32), (48, 32)), (40, (40, 40))])
def test_one_variable_sizes_every_sample(tmp_path, size, expected):
    cfg = load_config(VAL, {"data_root": write_crops(tmp_path, (20, 70)), "size": size})
    assert sizes(cfg) == [expected] * 4
    assert cfg.val_dataloader.dataset.pipeline[1].scale == expected[::-1]


def test_a_step_with_its_own_size_keeps_it(tmp_path):
    root = write_crops(tmp_path / "crops", (40, 40), (40, 40))
    nested = {"data_root": root, "train_dataloader.dataset.pipeline.1.scale": (128, 256)}
    assert sizes(load_config(OWN, nested)) == [(256, 128)] * 4
    assert sizes(load_config(OWN, {**nested, "size": 64})) == [(256, 128), *[(64, 64)] * 3]
    (child := tmp_path / "child.py").write_text(
        f"_base_ = {str(REPO / 'configs' / OWN)!r}\ndata_root = {root!r}\n"
        "_base_.train_dataloader.dataset.pipeline[1].scale = (144, 288)"
    )
    assert sizes(load_config(child)) == [(288, 144), *[(256, 128)] * 3]


def test_a_saved_config_keeps_its_size_and_takes_another(tmp_path):
    cfg = load_config(OWN, {"data_root": write_crops(tmp_path / "square", (40, 40))})
    resolve(cfg)
    cfg.dump(saved := tmp_path / "saved.py")
    tall = write_crops(tmp_path / "tall", (80, 40))
    assert sizes(load_config(saved, {"data_root": tall})) == [(176, 176)] * 4
    assert sizes(load_config(saved, {"size": (64, 48)})) == [(64, 48)] * 4


def test_a_run_from_before_there_was_a_size_keeps_its_own(tmp_path):
    released = load_config(OWN).to_dict()
    for key in ("size", "pipeline_size", "linked"):
        del released[key]
    cfg = load_config(OWN, {"data_root": write_crops(tmp_path, (40, 40))})
    assert sizes(cfg, released) == [(256, 128)] * 4


def test_a_checkpoint_carries_the_shape_to_tests_and_inference(tmp_path, people):
    root = tmp_path / "square"
    for path in (people / "Market-1501-v15.09.15/bounding_box_train").iterdir():
        (root / path.name[:4]).mkdir(parents=True, exist_ok=True)
        Image.open(path).resize((24, 24)).save(root / path.name[:4] / path.name)
    small = {"size": dict(area=1024)}
    make_runner(OWN, tmp_path / "run", quick(root, **small)).train()
    assert "height and width (32, 32)" in next(tmp_path.glob("run/*/*.log")).read_text()

    tall = write_crops(tmp_path / "tall", *[(80, 40)] * 4)
    weights = str(tmp_path / "run/epoch_1.pth")
    runner = make_runner(
        OWN, tmp_path / "test", quick(tall, **small, job="test", load_from=weights)
    )
    assert next(iter(runner.test_dataloader))["inputs"].shape[-2:] == (32, 32)
    for options, expected in (
        ({}, (32, 32)),
        (dict(overrides={"size": (48, 16)}), (48, 16)),
    ):
        inferencer, seen = ReIDInferencer(weights, **options), []
        inferencer.model.backbone.register_forward_pre_hook(lambda _, x, s=seen: s.append(x[0]))
        inferencer(tall)
        assert seen[0].shape[-2:] == expected


@pytest.mark.parametrize("size", [0, (1, 2, 3), "256x128", 0.5, None, dict(are=9000)])
def test_what_is_no_size_is_refused(size):
    with pytest.raises(ValueError, match=r"^size .* got"):
        resolve(load_config(OWN, {"size": size}))
