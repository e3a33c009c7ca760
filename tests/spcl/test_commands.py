"""Every shipped config, and the commands, the way a user runs them."""

import json
import pickle
import sys

import pytest
import torch
from PIL import Image
from torch.testing import assert_close
from typer.testing import CliRunner

from mmext.engine.launch import run_toolbox_script
from mmext_app.demo import spcl
from mmext_app.main import app
from tests.helpers import REPO, assert_all_get_gradients, load_config, make_runner
from tests.mrmae.small import VIT_SIZES
from tests.spcl.layouts import place, write_benchmarks
from tests.spcl.small import UDA, USL, quick

CONFIGS = sorted(
    p.relative_to(REPO / "configs") for p in (REPO / "configs/spcl").rglob("spcl_*.py")
)


@pytest.fixture(scope="module")
def data(tmp_path_factory, people):
    market = people / "Market-1501-v15.09.15"
    root = write_benchmarks(tmp_path_factory.mktemp("benchmarks"), market)
    for image in (market / "bounding_box_train").iterdir():
        for folder in ("own", "labelled"):
            place(root / folder / image.name[:4] / image.name, image)
    return root


def dumped(name, folder, options):
    load_config(name, {**options, "work_dir": str(folder)}).dump(folder / "small.py")
    return str(folder / "small.py")


@pytest.mark.parametrize("name", CONFIGS, ids=lambda path: path.stem)
def test_every_config_trains_and_tests(name, tmp_path, monkeypatch, data):
    shipped = load_config(name)
    if "own" not in name.parts:
        assert (shipped.default_hooks.memory.eps, shipped.model.memory.type) == (
            0.6,
            "HybridMemory",
        )
    options = quick(data / "own" if "own" in name.parts else data)
    if "own-to-own" in name.stem:
        options["train_dataloader.dataset.source.data_root"] = str(data / "labelled")
    if "dinov2" in name.stem:
        options["model"].update(
            backbone=dict(VIT_SIZES, pretrained=False), neck=dict(in_channels=24)
        )
    if "ibn" in name.parts:
        backbone = dict(name="resnet18", pretrained=False)
        options["model"] = dict(backbone=backbone, neck=dict(in_channels=512), bn_group_size=4)
        options["default_hooks.checkpoint.save_optimizer"] = False
    if shipped.val_dataloader:
        options.update(val_cfg={}, val_evaluator=shipped.val_evaluator)
        options.update(val_dataloader=load_config(name, options).test_dataloader.to_dict())
    config = dumped(name, tmp_path, options)
    monkeypatch.setattr(sys, "argv", [])
    run_toolbox_script("train", [config])
    run_toolbox_script("test", [config, f"{tmp_path}/epoch_1.pth"])
    assert 0 < json.loads(max(tmp_path.glob("*/*.json")).read_text())["reid/mAP"] <= 100

    runner = make_runner(config, tmp_path)
    runner.load_checkpoint(f"{tmp_path}/epoch_1.pth")
    runner.model.memory.regroup(runner.model.memory.groups.clamp(min=0))
    batch = runner.model.data_preprocessor(next(iter(runner.train_dataloader)), True)
    runner.model.parse_losses(runner.model(**batch, mode="loss"))[0].backward()
    assert_all_get_gradients(runner.model)


def test_amp_and_the_test_scripts_outputs(tmp_path, monkeypatch, people):
    config = dumped(UDA, tmp_path, quick(people))
    monkeypatch.setattr(sys, "argv", [])
    run_toolbox_script("train", [config, "--amp"])
    outputs = ["--show-dir", f"{tmp_path}/shown", "--out", f"{tmp_path}/features.pkl"]
    rerank = ["--cfg-options", "test_evaluator.rerank=True"]
    run_toolbox_script("test", [config, f"{tmp_path}/epoch_1.pth", *outputs, *rerank])
    with Image.open(tmp_path / "shown" / "ranked.png") as sheet:
        assert sheet.width > 11 * 64
    samples = pickle.loads((tmp_path / "features.pkl").read_bytes())
    assert_close(torch.stack([s["pred_feature"] for s in samples]).norm(dim=1), torch.ones(36))


def test_radii_predicts_the_first_clustering(tmp_path, people):
    config = dumped(USL, tmp_path, quick("elsewhere"))
    arguments = ["radii", config, "--data-root", str(people), "--eps", "0.1", "--eps", "0.6"]
    output = CliRunner().invoke(app, arguments, catch_exceptions=False).output
    rows = {
        cells[0]: cells[1:]
        for line in output.splitlines()
        if (cells := line.replace("│", " ").split())
    }
    runner = make_runner(USL, tmp_path, quick(people))
    runner.train()
    first = runner.message_hub.get_info("spcl/clustering")[0]
    assert rows["0.6"] == [str(round(value, 3)) for value in first.values()]
    assert float(rows["0.1"][1]) > float(rows["0.6"][1])


def test_the_demo_learns_and_draws(tmp_path):
    mean_ap, _ = spcl.run(tmp_path, identities=12, epochs=2, iterations=10)
    assert mean_ap.after > mean_ap.before
    assert {path.name for path in tmp_path.glob("*.png")} == {
        "ranked.png",
        "ranked_before.png",
        "clustering.png",
    }
