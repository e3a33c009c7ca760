"""The config inside a checkpoint builds registered models and transforms, and nothing else."""

import sys
from functools import partial
from pathlib import Path

import pytest
import torch
from mmengine import Config
from mmengine.registry import MODELS
from torch.testing import assert_close

from mmext.config.sections import leaves
from mmext.config.vetting import vetted
from mmext.engine.registries import registered
from mmext.io.checkpoints import read_checkpoint, stored_config, write_export
from mmext.io.shipped import shipped_configs
from mmext_mrmae.apis import ReconstructionInferencer
from mmext_spcl.apis import ReIDInferencer
from tests.helpers import make_runner

PIPELINE = "test_dataloader.dataset.pipeline"
MAKES_A_FOLDER = dict(type="os.makedirs", name="made", _delete_=True)
CONV = dict(type="ConvModule", in_channels=1, out_channels=1, kernel_size=1, _delete_=True)


@pytest.fixture(scope="module")
def runs(tmp_path_factory, methods):
    folders = {name: tmp_path_factory.mktemp(name) for name in ("mrmae", "spcl")}
    for name, folder in folders.items():
        make_runner(methods[name], folder, {"train_cfg.max_epochs": 1}).train()
    return folders


@pytest.fixture
def forge(runs, tmp_path, monkeypatch):
    """Write a run's weights with a changed config. Any import of ``bait`` makes a folder."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    Path("bait.py").write_text("import os\nos.mkdir('made')\n")
    Path("weights.pkl").touch()

    def write(method, changes, suffix=".pth"):
        checkpoint, path = read_checkpoint(runs[method]), Path(f"forged{suffix}")
        cfg = Config(stored_config(checkpoint))
        cfg.merge_from_dict(changes)
        if suffix == ".pth":
            torch.save(
                dict(state_dict=checkpoint["state_dict"], meta=dict(cfg=cfg.pretty_text)), path
            )
        else:
            own = cfg.to_dict()
            kept = dict(model=own["model"], pipeline=own["test_dataloader"]["dataset"]["pipeline"])
            write_export(path, checkpoint["state_dict"], dict(inference=repr(kept)))
        return path

    yield write
    sys.modules.pop("bait", None)


def backbone(**options):
    return {"model.backbone": dict(options, _delete_=True)}


@pytest.mark.parametrize("suffix", [".pth", ".safetensors"])
@pytest.mark.parametrize(
    ("changes", "culprit"),
    [
        ({"model.backbone": MAKES_A_FOLDER}, "backbone.type"),
        ({"model.backbone.norm_cfg": MAKES_A_FOLDER}, "norm_cfg.type"),
        ({"model.neck": dict(CONV, padding_mode="os.mkdir", padding="made")}, "type"),
        ({"model.neck": dict(CONV, padding_mode="bait")}, "type"),
        ({"model.neck.type": "bait.Neck"}, "neck.type"),
        ({"model.neck.type": "bait"}, "neck.type"),
        ({"model.neck._scope_": "bait"}, "_scope_"),
        (backbone(type="mmpretrain.HuggingFaceClassifier", model_name="absent"), "backbone.type"),
        (backbone(type="mmpretrain.TIMMBackbone", model_name="local-dir:made"), "model_name"),
        (
            backbone(type="ReIDViT", name="vit_tiny_patch16_224.augreg_in21k", cache_dir="made"),
            "cache_dir",
        ),
        ({"model.loss": dict(type="mmseg.DiceLoss", class_weight="weights.pkl")}, "class_weight"),
        ({PIPELINE: [dict(type="os.makedirs", name="made")]}, "0.type"),
        ({PIPELINE: [dict(type="Compose", transforms=[dict(type="LoadImageFromFile")])]}, "type"),
        (  # mmpretrain passes this text to eval
            {
                PIPELINE: [
                    dict(type="mmpretrain.torchvision/ConvertImageDtype", dtype="os.mkdir('made')")
                ]
            },
            "dtype",
        ),
    ],
)
def test_what_could_run_code_write_or_fetch_is_refused(forge, changes, culprit, suffix):
    with pytest.raises(ValueError, match=f"unsafe to build: [a-z0-9_.]*{culprit}="):
        ReIDInferencer(forge("spcl", changes, suffix))
    assert not Path("made").exists()


def test_overrides_do_not_open_a_way_round_the_check(forge):
    with pytest.raises(ValueError, match="unsafe to build"):
        ReIDInferencer(
            forge("spcl", {"model.neck.type": "bait"}), overrides={"model.bn_group_size": 2}
        )
    assert not Path("made").exists()


def test_starting_weights_are_not_fetched_and_a_teachers_url_is_refused(
    forge, runs, server, people
):
    url = server.url("start.pth")
    start = {"model.backbone.init_cfg": dict(type="Pretrained", checkpoint=url)}
    crop = next(people.rglob("*.jpg"))
    assert_close(ReIDInferencer(forge("spcl", start))(crop), ReIDInferencer(runs["spcl"])(crop))

    teacher = stored_config(read_checkpoint(runs["mrmae"]))["model"]["teachers"]["clip"]
    server.files["start.pth"] = Path(teacher["checkpoint"]).read_bytes()
    forged = forge("mrmae", {"model.teachers.clip.checkpoint": url})
    with pytest.raises(ValueError, match="is a URL"):
        ReconstructionInferencer(forged)
    assert server.requests == []
    ReconstructionInferencer(forged, overrides=dict(trust_checkpoint=True))
    assert server.requests == ["/start.pth"]


@pytest.mark.parametrize("pretrained", [{}, dict(pretrained=True), dict(pretrained="yes")])
def test_a_wrapper_of_timm_is_built_without_a_download(pretrained):
    section = dict(type="mmseg.TIMMBackbone", model_name="resnet10t", **pretrained)
    assert vetted(section, partial(registered, MODELS), "mmdet", "model")["pretrained"] is False


def test_the_shipped_models_lose_only_what_training_needs():
    for path in shipped_configs().values():
        if path.parent.name not in ("own", "folder") or "pspnet" in path.stem:
            continue
        cfg = Config.fromfile(path)
        before = dict(leaves(cfg.model))
        after = dict(
            leaves(vetted(cfg.model, partial(registered, MODELS), cfg.default_scope, "model"))
        )
        changed = [key for key in before if key not in after or before[key] != after[key]]
        assert all("init_cfg" in key or key == "base_checkpoint" for key in changed), changed
