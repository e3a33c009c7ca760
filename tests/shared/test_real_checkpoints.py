"""Checkpoints as trainers write them, and downloads as servers send them."""

import argparse
import datetime
import io
import os
from pathlib import Path

import numpy as np
import pytest
import timm
import torch

from mmext.backbones.vit import ViTBackbone
from mmext.io.checkpoints import read_checkpoint
from mmext.io.weights import read_weights
from mmext_mrmae.core.clip_teacher import ClipTeacher
from mmext_mrmae.core.timm_teacher import TimmTeacher
from mmext_svf.models import FewShotResNet
from tests.helpers import GOLDEN, assert_same_tensors, convert, make_runner
from tests.mrmae.small import ARCH, FINETUNE, VIT_SIZES
from tests.svf.small import RESNET

DINO = "vit_base_patch16_224.dino"
STATE = {"conv.weight": torch.arange(6.0).view(2, 3), "bn.steps": torch.tensor(3)}


@pytest.fixture(autouse=True)
def _in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def prefixed(prefix, state):
    return {prefix + key: value for key, value in state.items()}


@pytest.mark.parametrize("zipped", [True, False])
@pytest.mark.parametrize("protocol", [2, 3, 4, 5])
def test_saved_arguments_in_any_pickle_protocol(protocol, zipped):
    args = argparse.Namespace(out=Path("a/b"), device=torch.device("cpu"), dtype=torch.bfloat16)
    notes = dict(
        args=args, when=datetime.datetime.now(), best=np.float32(1), seen={1}, log=np.ones(3)
    )
    options = dict(pickle_protocol=protocol, _use_new_zipfile_serialization=zipped)
    torch.save(dict(model=STATE, **notes), "a.pth", **options)
    assert_same_tensors(read_weights("a.pth"), STATE)
    assert str(read_checkpoint("a.pth")["args"].out) == "a/b"


@pytest.mark.parametrize("protocol", [2, 4])
def test_code_is_refused_in_any_protocol_and_as_torchscript(protocol):
    class MakesFolder:
        def __reduce__(self):
            return os.mkdir, ("made",)

    torch.save(dict(model=STATE, extra=MakesFolder()), "a.pth", pickle_protocol=protocol)
    torch.jit.script(torch.nn.Linear(1, 1)).save("b.pt")
    for name in ("a.pth", "b.pt"):
        with pytest.raises(ValueError, match="unsafe to load"):
            read_weights(name)
    assert not Path("made").exists()


@pytest.mark.parametrize(
    "checkpoint",
    [
        prefixed("_orig_mod.", STATE),
        prefixed("module._orig_mod.", STATE),
        prefixed("_orig_mod.module.module.", STATE),
        dict(prefixed("module.", STATE), n_averaged=torch.tensor(2)),
        {key.replace(".", "._checkpoint_wrapped_module."): value for key, value in STATE.items()},
        dict(state_dict=prefixed("model.", STATE), epoch=1),
        dict(model_state_dict=STATE, optimizer_state_dict=dict(state={}, param_groups=[])),
        dict(network=STATE, model="resnet50"),
    ],
)
def test_wrappers_and_containers(checkpoint):
    torch.save(checkpoint, "a.pth")
    assert_same_tensors(read_weights("a.pth"), STATE)


def test_several_state_dicts_are_named():
    torch.save(dict(generator=STATE, critic=STATE), "a.pth")
    with pytest.raises(ValueError, match=r"several state dicts.*generator, critic"):
        read_weights("a.pth")


@pytest.mark.parametrize("trainer", ["dino", "mae", "moco", "chunks"])
def test_a_vit_from_its_trainers_file_given_as_a_path(trainer):
    state, other = (timm.create_model(DINO, **VIT_SIZES).state_dict() for _ in range(2))
    head = {"head.mlp.0.weight": torch.ones(2, 2)}
    chunks = {key.replace("blocks.", "blocks.0."): value for key, value in state.items()}
    decoder = dict.fromkeys(("mask_token", "decoder_embed.weight"), torch.ones(1))
    files = dict(
        dino=dict(
            student=prefixed("module.backbone.", other), teacher=prefixed("backbone.", state) | head
        ),
        mae=dict(model=state | decoder),
        moco=prefixed("module.base_encoder.", state | head)
        | prefixed("module.momentum_encoder.", other),
        chunks=dict(teacher=prefixed("backbone.", chunks | {"mask_token": torch.ones(1)})),
    )
    torch.save(files[trainer], "a.pth")
    teacher = TimmTeacher(DINO, Path("a.pth"), model_kwargs=VIT_SIZES)
    assert_same_tensors(teacher.vit.state_dict(), state)
    backbone = ViTBackbone(DINO, Path("a.pth"), **VIT_SIZES)
    backbone.init_weights()
    assert_same_tensors(backbone.state_dict(), state)


def test_a_resnet_inside_another_model(resnet_file):
    state = read_weights(resnet_file)
    others = prefixed("encoder_k.", {key: value + 1 for key, value in state.items()})
    torch.save(
        dict(state_dict=prefixed("module.", prefixed("encoder_q.", state) | others)), "a.pth"
    )
    backbone = FewShotResNet(pretrained=Path("a.pth"), **RESNET)
    backbone.init_weights()
    assert_same_tensors(backbone.state_dict(), state)
    torch.save(prefixed("left.", state) | prefixed("right.", state), "a.pth")
    with pytest.raises(ValueError, match=r"several networks, under left\., right\."):
        backbone.init_weights()


def test_a_clip_from_its_trainers_file(clip_args):
    state = read_weights(clip_args["checkpoint"])
    torch.save(
        dict(state_dict=prefixed("module._orig_mod.", state), out=Path()), "a.pt", pickle_protocol=4
    )
    found = ClipTeacher(**dict(clip_args, checkpoint="a.pt")).state_dict()
    tower = [key for key in state if key.startswith("visual.")]
    assert_same_tensors({key: found[key] for key in tower}, {key: state[key] for key in tower})


class Notes:
    pass


def test_trust_reaches_the_backbones_checkpoint(shapes):
    model = dict(
        backbone=dict(arch=dict(ARCH, _delete_=True)),
        neck=dict(in_channels=16),
        head=dict(in_channels=16),
    )
    options = {
        "data_root": str(shapes),
        "model": model,
        "train_cfg.max_epochs": 1,
        "optim_wrapper.optimizer.lr": 0,
    }
    state = make_runner(FINETUNE, "first", {**options, "checkpoint": None}).model.state_dict()
    torch.save(dict(model=state, notes=Notes()), "a.pth")
    options |= {"checkpoint": "a.pth", "randomness.seed": 9}
    with pytest.raises(ValueError, match="trust_checkpoint=True"):
        make_runner(FINETUNE, "run", options).train()
    trained = make_runner(FINETUNE, "run", {**options, "trust_checkpoint": True}).train()
    key = "backbone.blocks3.0.attn.qkv.weight"
    assert torch.equal(trained.state_dict()[key], state[key])


@pytest.mark.parametrize("first", [slice(500), slice(0)])
def test_a_cut_off_download_does_not_stay_in_the_cache(server, first):
    torch.save(STATE, whole := io.BytesIO())
    url, server.files["a.pth"] = server.url("a.pth"), whole.getvalue()[first]
    with pytest.raises(ValueError, match="was cut off"):
        read_weights(url)
    server.files["a.pth"] = whole.getvalue()
    assert_same_tensors(read_weights(url), STATE)
    (cached,) = Path(torch.hub.get_dir()).rglob("*a.pth")
    cached.write_bytes(whole.getvalue()[first])  # as an earlier version left it
    for _ in range(2):
        assert_same_tensors(read_weights(url), STATE)
    assert len(server.requests) == 3


def test_convert_keeps_gems_power_and_refuses_to_drop_an_embedding():
    state = dict.fromkeys(("base.0.weight", "feat_bn.weight"), torch.ones(7))
    torch.save(dict(state_dict={**state, "gap.p": torch.tensor([3.25])}), "gem.pth")
    convert(Path("gem.pth"), Path("gem.safetensors"))
    assert read_weights("gem.safetensors")["neck.power"] == 3.25
    torch.save(dict(state_dict={**state, "feat.weight": torch.ones(7, 7)}), "feat.pth")
    with pytest.raises(ValueError, match=r"feat\.weight, which our model has no place for"):
        convert(Path("feat.pth"), Path("feat.safetensors"))
    assert not Path("feat.safetensors").exists()


def test_convert_keeps_a_convmaes_heads_under_any_prefix():
    state = read_weights(GOLDEN / "convmae.pth")
    heads = {
        "fc_norm.weight": torch.rand(3),
        "head.weight": torch.rand(3),
    }
    torch.save(prefixed("net.", state | heads) | {"box.weight": (box := torch.rand(3))}, "a.pth")
    convert(Path("a.pth"), Path("a.safetensors"))
    kept = read_weights("a.safetensors")
    names = ("neck.fc_norm.weight", "head.fc.weight", "box.weight")
    torch.testing.assert_close([kept[name] for name in names], [*heads.values(), box])
    torch.save({**state, "head.weight": torch.rand(3)}, "b.pth")
    with pytest.raises(ValueError, match=r"norm\.weight"):
        convert(Path("b.pth"), Path("b.safetensors"))


def test_a_toolboxs_backbone_is_sized_and_loaded_like_ours(methods):
    """Its ``init_cfg`` takes a work directory, and runs no code."""
    start = make_runner(methods["spcl"], "first", {"train_cfg.max_epochs": 1}).train()
    init_cfg = dict(type="Pretrained", checkpoint="first", prefix="backbone")
    options = {"model.backbone.init_cfg": init_cfg, "model.neck.in_channels": None}
    options |= {"optim_wrapper.optimizer.lr": 0, "randomness.seed": 9, "train_cfg.max_epochs": 1}
    model = make_runner(methods["spcl"], "second", options).train()
    assert torch.equal(model.backbone.conv1.weight, start.backbone.conv1.weight)
    assert model.neck.feat_bn.num_features == 16
    torch.save(dict(state_dict=start.state_dict(), notes=Notes()), "first/epoch_2.pth")
    with pytest.raises(ValueError, match="unsafe to load"):
        make_runner(methods["spcl"], "third", options).train()
