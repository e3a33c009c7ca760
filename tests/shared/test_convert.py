import json

import numpy as np
import pytest
import torch
from torch.testing import assert_close
from typer.testing import CliRunner

from mmext.io.checkpoints import read_checkpoint
from mmext.io.config_text import parse_config
from mmext.io.stored_settings import carried_config
from mmext.io.weights import read_weights
from mmext_app.main import app
from mmext_mrmae import load_backbone
from mmext_svf.core.checkpoint import from_authors
from tests.helpers import GOLDEN, convert, load_config, make_runner


def test_the_authors_convmae_with_every_dropped_key(tmp_path):
    source, target = GOLDEN / "convmae.pth", tmp_path / "a.safetensors"
    output = CliRunner().invoke(app, ["convert", str(source), str(target)]).output
    dropped = {line.split()[1] for line in output.splitlines() if line.startswith("Dropped ")}
    kept = {key.removeprefix("backbone.") for key in read_weights(target)}
    assert "mask_token" in dropped
    assert kept.isdisjoint(dropped)
    assert kept | dropped >= set(read_weights(source))
    images = torch.randn(1, 3, 32, 32)
    assert_close(load_backbone(target)(images), load_backbone(source)(images))
    with pytest.raises(FileExistsError):
        convert(source, target)


@pytest.mark.parametrize("own_position", [False, True])
def test_a_class_token_is_kept_and_used_as_stated(tmp_path, own_position):
    plain, state = load_backbone(GOLDEN / "convmae.pth"), read_weights(GOLDEN / "convmae.pth")
    token, position = torch.randn(2, 1, 1, state["pos_embed"].shape[2])
    state["cls_token"] = token
    if own_position:
        state["pos_embed"] = torch.cat([position, state["pos_embed"]], 1)
    torch.save({"model": state}, tmp_path / "v2.pth")
    report = convert(tmp_path / "v2.pth", tmp_path / "v2.safetensors")
    assert "We assume" in report.notes[0]

    images, inputs = torch.randn(1, 3, 48, 32), []
    plain.blocks3[0].register_forward_pre_hook(lambda _, args: inputs.append(args[0]))
    plain(images)
    x = torch.cat([token + position * own_position, inputs[0]], 1)
    for block in plain.blocks3:
        x = block(x)
    for name in ("v2.pth", "v2.safetensors"):
        assert_close(load_backbone(tmp_path / name)(images)[2].flatten(2).mT, x[:, 1:])


@pytest.mark.parametrize(
    ("case", "kind", "sizes"),
    [
        ("bam-r50-5", "BAM", dict(deep_stem=True, blocks=[3, 4, 6, 3], shots=5, base_classes=15)),
        ("pfenet-vgg16-1", "PFENet", dict(backbone="VGG-16")),
        ("pspnet", "PSPNet", dict(deep_stem=True, blocks=[3, 4, 6, 3], base_classes=15)),
    ],
)
def test_the_authors_few_shot_files(tmp_path, case, kind, sizes):
    shapes = json.loads(str(np.load(GOLDEN / "svf.npz")[f"{case}/shapes"]))
    state = {key: torch.randn([min(n, 16) for n in shape]) for key, shape in shapes.items()}
    torch.save(
        {"epoch": 1, "state_dict": {f"module.{k}": v for k, v in state.items()}}, tmp_path / "a.pth"
    )
    report = convert(tmp_path / "a.pth", tmp_path / "a.safetensors")
    assert (report.kind, report.sizes) == (kind, sizes)
    assert_close(read_weights(tmp_path / "a.safetensors"), from_authors(state))
    assert len(from_authors(state)) + len(report.dropped) == len(state) + 1


def test_the_authors_spcl_file(tmp_path):
    keys = (
        "base.0.weight",
        "base.4.0.bn1.BN.BN_S.bias",
        "base.4.1.bn1.IN.bias",
        "feat_bn.BN_T.weight",
    )
    state = {key: torch.ones(7) for key in (*keys, "classifier.weight")}
    torch.save({"state_dict": state, "best_mAP": np.float64(0.5)}, tmp_path / "a.pth.tar")
    report = convert(tmp_path / "a.pth.tar", tmp_path / "a.safetensors")
    assert report.sizes == dict(blocks=[2, 0, 0, 0], features=7, ibn=True, domain_bn=True)
    assert report.dropped == ["classifier.weight", "best_mAP"]
    assert "backbone.layer1.0.bn1.BN.source.bias" in read_weights(tmp_path / "a.safetensors")


@pytest.mark.parametrize("method", ["mrmae", "svf", "spcl"])
def test_a_stripped_checkpoint_scores_the_same_and_holds_no_path(tmp_path, methods, method):
    runner, target = make_runner(methods[method], tmp_path), tmp_path / "small.safetensors"
    runner.train()
    assert "optimizer" in convert(tmp_path, target).dropped
    assert target.stat().st_size < (tmp_path / "epoch_2.pth").stat().st_size
    assert carried_config(read_checkpoint(target), {})["model"]["type"] == runner.cfg.model.type
    assert str(tmp_path.parent).encode() not in target.read_bytes()
    again = make_runner(methods[method], tmp_path, {"load_from": str(target)}).test()
    assert again == pytest.approx(runner.test(), abs=0.01)


def test_a_stored_config_is_read_but_never_run(methods):
    cfg = load_config(methods["svf"])
    assert parse_config(cfg.pretty_text) == cfg.to_dict()
    for text in ("a = print(1)", "import os", "a = dict(b=open('x'))"):
        with pytest.raises(ValueError, match="holds code"):
            parse_config(text)
