"""What users stored with a release opens whole, gives that release's outputs, and resumes."""

import csv
import json
import shutil
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch
from torch.testing import assert_close

from mmext.io.checkpoints import read_checkpoint, write_export
from mmext_mrmae import load_backbone
from mmext_mrmae.apis import FeatureInferencer
from mmext_spcl.apis import ReIDInferencer
from mmext_svf.apis import FewShotInferencer
from tests.helpers import make_runner
from tests.released.runs import RUNS, without_dropout

pytestmark = pytest.mark.usefixtures("on_cpu")


@pytest.fixture(autouse=True)
def recorded(tmp_path, monkeypatch):
    shutil.unpack_archive(Path(__file__).with_name("release.zip"), tmp_path)
    monkeypatch.chdir(tmp_path)
    return torch.load("recorded.pt")


def runner_of(name, **more):
    config, overrides = RUNS[name]
    return make_runner(config, name, {**overrides, **more})


@pytest.mark.parametrize("config", ["saved", "shipped"])
@pytest.mark.parametrize("name", RUNS)
def test_a_run_resumes_to_the_weights_that_the_release_reached(recorded, name, config):
    if config == "saved":
        runner = make_runner(next(Path(name).absolute().glob("*.py")), name, {"resume": True})
    else:
        runner = runner_of(name, resume=True)
    start, end = read_checkpoint(name)["state_dict"], without_dropout(runner).train().state_dict()
    expected = recorded[name]["end"]
    moved, missed = (
        torch.cat([(state[key] - expected[key]).flatten() for key in expected]).norm()
        for state in (start, end)
    )
    assert missed < 0.05 * moved  # the stacks round differently, and Adam magnifies that
    assert not list(Path(name).glob("earlier_*"))


@pytest.mark.parametrize("suffix", ["", ".safetensors"])
@pytest.mark.parametrize("name", RUNS)
def test_checkpoints_and_converted_files_give_the_recorded_outputs(recorded, name, suffix):
    runner = runner_of(name, load_from=name + suffix)
    assert runner.test() == pytest.approx(recorded[name]["scores"], abs=0.01)
    if name == "svf":
        inferencer = FewShotInferencer(name + suffix, device="cpu")
        batch = next(iter(runner.test_dataloader))
        for model in (runner.model, inferencer.model):
            runner.model.backbone, runner.model.decode_head = model.backbone, model.decode_head
            logits = runner.model.test_step(batch)[0].seg_logits.data
            assert_close(logits, recorded[name]["logits"], rtol=0, atol=1e-4)
    else:
        saved = np.load(f"{name}-features/features.npz")
        inferencer = (ReIDInferencer if name == "spcl" else FeatureInferencer)(name + suffix)
        found = inferencer(saved["paths"].tolist())
        np.testing.assert_allclose(found, saved["features"], atol=1e-4)
    if name == "mrmae":
        assert load_backbone(name + suffix).arch.depths[-1] == 3


def test_a_run_keeps_its_held_out_images_from_release_to_release(recorded):
    runner_of("classifier", resume=True).train()
    for weights in ("classifier/epoch_1.pth", "classifier.safetensors", "classifier/epoch_2.pth"):
        data = runner_of("classifier", load_from=weights).test_dataloader.dataset
        paths = [data.get_data_info(i)["img_path"] for i in range(len(data))]
        assert paths == recorded["classifier"]["held_out"]


def test_a_released_run_is_not_resumed_with_changes():
    with pytest.raises(ValueError, match=r"weight_decay was 0\.05 and is now 0\.5"):
        runner_of("classifier", resume=True, **{"optim_wrapper.optimizer.weight_decay": 0.5})
    shutil.copytree("photos/a", "photos/b/more")
    with pytest.raises(ValueError, match="had 2 steps and now has 3"):
        runner_of("classifier", resume=True)


def test_a_gallery_is_reused():
    index = Path("search/gallery.safetensors")
    saved = read_checkpoint(index)
    # Unpacking gave the images new times and paths, which the stamps must follow.
    stamps = [
        f"{path.stat().st_size} {path.stat().st_mtime_ns} {path.stat().st_ctime_ns} {path}"
        for path in sorted(Path("crops").resolve().rglob("*.png"))
    ]
    files = torch.frombuffer(bytearray(json.dumps(stamps).encode()), dtype=torch.uint8)
    write_export(index, dict(saved["state_dict"], files=files), saved["meta"])

    inferencer, embedded = ReIDInferencer("spcl"), []
    inferencer.model.neck.register_forward_hook(lambda _, __, out: embedded.append(len(out)))
    (ranking,) = inferencer.search("crops/0/0.png", "crops", index=index).values()
    assert sum(embedded) == 1
    rows = csv.DictReader(Path("search/results.csv").read_text("utf-8-sig").splitlines())
    expected = {row["match"]: float(row["similarity"]) for row in rows}
    assert {str(path): score for path, score in ranking} == pytest.approx(expected, abs=2e-4)


def test_an_onnx_file_matches_its_checkpoint():
    inferencer = ReIDInferencer("spcl")
    inferencer.export(Path("again.onnx"))
    images = {"images": 255 * np.random.default_rng(0).random((2, 3, 32, 16), np.float32)}
    old, new = (
        onnxruntime.InferenceSession(name).run(None, images) for name in ("spcl.onnx", "again.onnx")
    )
    np.testing.assert_allclose(old, new, atol=1e-5)
