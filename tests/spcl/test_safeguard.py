"""A run on one's own crops: blended with its start, scored if it can be, and told what is known."""

import json
import re

import numpy as np
import pytest
import torch
from torch.testing import assert_close
from typer.testing import CliRunner

from mmext.io.checkpoints import find_checkpoint
from mmext.io.weights import read_weights
from mmext_app.main import app
from mmext_spcl import evaluate_retrieval
from mmext_spcl.apis import ReIDInferencer
from mmext_spcl.core.embedder import joined
from mmext_spcl.core.whitening import Whitening
from mmext_spcl.datasets.domains import Domain
from mmext_spcl.engine.validation import Validation
from tests.helpers import assert_same_tensors, load_config, make_runner
from tests.spcl.layouts import place
from tests.spcl.small import OWN, USL, quick
from tests.spcl.test_training import watched

pytestmark = pytest.mark.usefixtures("on_cpu")
LEARNS = {
    "default_hooks.memory": dict(oracle=True),
    "default_hooks.safeguard": dict(share=0.35, validate="test"),
    "optim_wrapper.optimizer.lr": 0.005,
    "train_dataloader.sampler.iterations": 10,
}
RUINOUS = {
    "optim_wrapper.optimizer.lr": 0.3,
    "default_hooks.safeguard": dict(share=0, validate="test"),
}


@pytest.fixture
def market(people):
    return people / "Market-1501-v15.09.15"


def table(path, crops, **columns):
    """Write a CSV file whose columns are functions of a crop's name."""
    rows = [[str(crop), *(str(cell(crop.name)) for cell in columns.values())] for crop in crops]
    path.write_text("\n".join(map(",".join, [["path", *columns], *rows])))
    return path


def log_of(work_dir):
    return max(work_dir.glob("*/*.log")).read_text()


def before_and_after(work_dir):
    return [*map(float, re.search(r"mAP: before (\S+), after (\S+)\. ", log_of(work_dir)).groups())]


def test_without_labels_the_model_is_a_blend_that_every_config_loads(tmp_path, market):
    crops = sorted((market / "bounding_box_train").iterdir())
    options = quick(table(tmp_path / "a.csv", crops), **{"default_hooks.safeguard.share": 0.25})
    fresh = make_runner(OWN, tmp_path / "fresh", options).model
    fresh.init_weights()
    model = make_runner(OWN, tmp_path / "run", options).train().eval()
    assert find_checkpoint(tmp_path / "run").name == "epoch_1.pth"
    assert "This run has no score" in log_of(tmp_path / "run")

    images = torch.randn(5, 3, 32, 16)
    start = model.blend.start.blend.whitening(fresh.eval()(images))
    trained, features = model.blend.whitening(model(images)), model.embed(images)
    assert_close(features @ features.T, 0.75 * trained @ trained.T + 0.25 * start @ start.T)
    assert_close(ReIDInferencer(tmp_path / "run").model(images), features)

    paper = quick(market, load_from=str(tmp_path / "run"), **{"model.neck.gem": True})
    runner = make_runner(USL, tmp_path / "paper", paper)
    runner.test()
    assert_close(runner.model.embed(images), features)
    assert not runner.train().blend.state_dict()  # it would be stale

    again = make_runner(OWN, tmp_path / "again", {**options, "load_from": str(tmp_path / "run")})
    assert_close(again.train().blend.start(images), features, atol=1e-3, rtol=0)


def test_a_ruined_run_hands_back_its_start_which_a_test_without_weights_scores(tmp_path, market):
    load_config(OWN, quick(market, **RUINOUS)).dump(config := tmp_path / "small.py")

    def command(*args):
        result = CliRunner().invoke(app, [*map(str, args), "--json"], catch_exceptions=False)
        return json.loads(result.stdout)

    trained = command("train", config, "--work-dir", run := tmp_path / "run")
    assert "Kept the start" in log_of(run)
    assert "chosen on 6 identities of the test split" in log_of(run)
    elsewhere = ("--work-dir", tmp_path / "test")
    untrained, kept, last = (
        command("test", config, *weights, *elsewhere)["reid/mAP"]
        for weights in ([], [run], [run / "epoch_1.pth"])
    )
    assert last < untrained
    assert [trained["before"], trained["after"], kept] == pytest.approx([untrained] * 3, abs=0.01)


def test_the_best_epoch_is_kept_across_a_resume(tmp_path, market):
    def run(folder, epochs, **more):
        options = quick(market, **{"train_cfg.max_epochs": epochs})
        return make_runner(OWN, tmp_path / folder, options | LEARNS | more).train()

    whole = run("whole", 3)
    scores = re.findall(r"mAP is (\d+\.\d)", log_of(tmp_path / "whole"))
    before, after = before_and_after(tmp_path / "whole")
    assert [len(scores), before, after] == [4, float(scores[0]), max(map(float, scores))]
    assert after > before
    tested = make_runner(OWN, tmp_path / "test", quick(market, load_from=str(tmp_path / "whole")))
    assert tested.test()["reid/mAP"] == pytest.approx(after, abs=0.06)

    run("parts", 2)
    assert_same_tensors(
        run("parts", 3, resume_from=str(tmp_path / "parts")).state_dict(), whole.state_dict()
    )
    assert_same_tensors(read_weights(tmp_path / "parts"), read_weights(tmp_path / "whole"))
    assert len([*(tmp_path / "parts").glob("best_*")]) == 2

    run("moved", 3, resume_from=str(tmp_path / "parts/epoch_2.pth"))
    start = quick(market, load_from=str(tmp_path / "moved/best_model_epoch_0.pth"))
    tested = make_runner(OWN, tmp_path / "test", start).test()["reid/mAP"]
    assert before_and_after(tmp_path / "moved")[0] == before == pytest.approx(tested, abs=0.06)

    # By default a test split is only reported, and the earlier run's best is set aside.
    run("parts", 1, **{"default_hooks.safeguard.validate": True})
    assert find_checkpoint(tmp_path / "parts").name == "epoch_1.pth"
    assert before_and_after(tmp_path / "parts")[0] == before


def test_partial_labels_are_trained_on_but_for_the_third_that_scores(tmp_path, market):
    crops = sorted((market / "bounding_box_train").iterdir())
    data = table(tmp_path / "a.csv", crops, identity=lambda name: name[:4] * (name[6] != "4"))
    runner, watch = watched(OWN, tmp_path, quick(data))
    taught = runner.train_dataloader.dataset.target.taught
    groups = [set(watch.groups[0][taught == identity].tolist()) for identity in {*taught} - {-1}]
    assert [len(group) for group in groups] == [1] * 4
    assert len(set().union(*groups) - {-1}) == 4

    # The saved model is whitened by every label, and the scores by those trained on alone.
    inferencer = ReIDInferencer(tmp_path / "epoch_1.pth")
    model, offered = inferencer.model, runner.train_dataloader.dataset.target.offered
    labelled = np.flatnonzero(offered >= 0)

    def whitened(network, labels):
        rows = torch.stack([row for _, row in inferencer.embedded(crops, lambda _, x: network(x))])
        (whitening := Whitening()).fit(rows, labels)
        return whitening(rows)[labelled]

    def blended(labels):
        parts = (whitened(part.plain, labels) for part in (model, model.blend.start))
        return joined(*parts, model.blend.share)

    def score(features):
        identities, own, held = labelled // 8, np.arange(36), taught[labelled] < 0
        roles = (features[held], features, identities[held], identities, own[held], own)
        return 100 * evaluate_retrieval(*roles)["mAP"]

    assert_close(inferencer([crops[i] for i in labelled]), blended(offered), atol=1e-3, rtol=0)
    honest = [score(whitened(model.blend.start.plain, taught)), score(blended(taught))]
    logged = [*map(float, re.findall(r"mAP is (\d+\.\d)", log_of(tmp_path)))]
    assert logged == pytest.approx(honest, abs=0.06)

    resumed = {"resume_from": str(tmp_path / "epoch_1.pth"), "train_cfg.max_epochs": 2}
    make_runner(OWN, tmp_path / "moved", quick(data) | resumed).train()
    assert before_and_after(tmp_path / "moved")[0] == logged[0]


def test_a_full_set_of_labels_scores_the_run_and_is_not_trained_on(tmp_path, market):
    crops = sorted((market / "bounding_box_train").iterdir())
    for name, columns in dict(with_=dict(identity=lambda name: name[:4]), without={}).items():
        data = table(tmp_path / f"{name}.csv", crops, **columns)
        make_runner(OWN, tmp_path / name, quick(data)).train()
    assert "6 identities among the training crops" in log_of(tmp_path / "with_")
    with_, without = (
        read_weights(tmp_path / name / "epoch_1.pth") for name in ("with_", "without")
    )
    assert torch.equal(with_["backbone.conv1.weight"], without["backbone.conv1.weight"])


def test_labels_of_scored_identities_and_of_a_table_with_some_junk_are_not_taught(tmp_path, market):
    crops = sorted((market / "bounding_box_train").iterdir())

    def taught(**columns):
        data = str(table(tmp_path / "a.csv", crops, **columns))
        return {*Domain(dict(type="mmdet.OwnReID", data_root=data)).taught} - {-1}

    assert not taught(identity=lambda name: -1 if name == crops[0].name else name[:4])
    half = dict(identity=lambda name: name[:4] * (name < "0004"))
    assert len(taught(**half)) == 3
    for split in ("val", "test"):
        assert len(taught(**half, split=lambda n, s=split: s if n < "0001_c2" else "train")) == 2


def test_folders_of_days_do_not_score_a_run(tmp_path, market):
    for i, crop in enumerate(sorted((market / "bounding_box_train").iterdir())):
        place(tmp_path / f"crops/2024-05-0{i % 7 + 1}/{i}.jpg", crop)
    make_runner(OWN, tmp_path / "run", quick(tmp_path / "crops")).train()
    assert "This run has no score" in log_of(tmp_path / "run")


def test_a_large_gallery_is_thinned_and_its_queries_kept():
    identities, is_query = np.repeat(range(20), 1001), np.arange(20020) % 1001 == 0
    rows = np.arange(20020)
    thinned = Validation("", None, rows, identities, rows, is_query, ~is_query).thinned()
    assert (len(thinned.rows), len(thinned.matched())) == (2000, 20)


def test_tracklets_are_kept_whole_and_those_of_one_moment_apart(tmp_path, market):
    crops = sorted((market / "bounding_box_train").iterdir())
    columns = dict(tracklet=lambda n: n[:4], camera=lambda n: n[6], frame=lambda n: n[10:16])
    options = quick(table(tmp_path / "a.csv", crops, **columns))
    _, watch = watched(OWN, tmp_path, {**options, "default_hooks.memory": {}})
    groups = watch.groups[0].view(6, 4, 2)  # by identity, camera and frame
    assert (groups[..., 0] == groups[..., 1]).all()
    assert [len(groups[:, camera].unique()) for camera in range(4)] == [6] * 4
    assert 6 <= len(groups.unique()) < 24
    assert "This run has no score" in log_of(tmp_path)


def test_a_released_cpu_run_keeps_its_network_and_resumes(tmp_path, market):
    config, options = "spcl/own/spcl_r18_1xb32-15e_own.py", quick(market)
    options["model"] = dict(backbone=dict(pretrained=False), bn_group_size=4)
    del options["default_hooks.memory"]
    released = load_config(config, options)
    released.default_hooks.memory.eps = 0.5
    released.param_scheduler[0].update(milestones=[20, 40], gamma=0.1)
    for section, keys in (
        (released.model.backbone, ["last_stride", "frozen_stages"]),
        (released.model.neck, ["stages"]),
        (released.default_hooks, ["safeguard"]),
        (released.default_hooks.memory, ["k1", "whiten", "constraints"]),
    ):
        for key in keys:
            del section[key]
    released.dump(tmp_path / "released.py")
    make_runner(tmp_path / "released.py", tmp_path / "run").train()
    more = {"resume": True, "train_cfg.max_epochs": 2}
    model = make_runner(config, tmp_path / "run", {**options, **more}).train()
    assert model.backbone.layer4[0].conv1.stride == (1, 1)
    assert model.eval().embed(torch.zeros(1, 3, 32, 16)).shape == (1, 512)
    anew = make_runner(config, tmp_path / "new", {**options, "load_from": str(tmp_path / "run")})
    assert anew.model.backbone.layer4[0].conv1.stride == (1, 1)
    assert anew.model.neck.feat_bn.num_features == 512


def test_an_averaged_model_is_scored_as_it_is_saved(tmp_path, market):
    options = quick(market, **LEARNS, custom_hooks=[dict(type="EMAHook", momentum=0.2)])
    make_runner(OWN, tmp_path, {**options, "default_hooks.safeguard.validate": True}).train()
    tested = make_runner(OWN, tmp_path / "test", quick(market, load_from=str(tmp_path))).test()
    assert before_and_after(tmp_path)[1] == pytest.approx(tested["reid/mAP"], abs=0.06)


def test_the_general_hook_keeps_the_best_of_a_validation_loop(tmp_path, market):
    loader = load_config(USL, quick(market)).test_dataloader.to_dict()
    options = quick(market, val_dataloader=loader, val_evaluator=dict(type="RetrievalMetric"))
    options |= {"val_cfg": {}, "custom_hooks": [dict(type="KeepBestHook", metric="reid/mAP")]}
    make_runner(USL, tmp_path, {**options, "optim_wrapper.optimizer.lr": 0.3}).train()
    scores = [*map(float, re.findall(r"reid/mAP: ([\d.]+) ", log_of(tmp_path)))]
    assert before_and_after(tmp_path) == pytest.approx([scores[0], max(scores)], abs=0.06)
    assert find_checkpoint(tmp_path).name == f"best_model_epoch_{np.argmax(scores)}.pth"
