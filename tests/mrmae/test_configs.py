"""Every shipped config, made small, through tools/train.py's and tools/test.py's entry point."""

import math
import shutil
import sys

import pytest
import torch
from mmengine.optim import build_optim_wrapper
from mmengine.registry import DefaultScope
from mmpretrain.registry import MODELS

from mmext.engine.launch import run_toolbox_script
from mmext.engine.settings import resolve
from mmext.io.weights import read_weights
from mmext_mrmae.core.encoder import ConvViT
from tests.helpers import REPO, assert_all_get_gradients, load_config, make_runner
from tests.mrmae.small import ARCH, DECODER

DENSE = ("detection", "segmentation")
CONFIGS = sorted(
    p.relative_to(REPO / "configs")
    for p in (REPO / "configs/mrmae").rglob("*.py")
    if p.parent.name not in DENSE
)
MRMAE = "mrmae/mrmae_convvit-base_8xb128-400e_in1k.py"
FINETUNE = "mrmae/benchmarks/convvit-base_convmae-pre_8xb128-100e_in1k.py"


@pytest.fixture(scope="module")
def imagenet(tmp_path_factory, shapes):
    """Both layouts at once: class folders, and ImageNet's lists of files."""
    root = shutil.copytree(shapes, tmp_path_factory.mktemp("imagenet") / "data")
    (root / "meta").mkdir()
    for split in ("train", "val"):
        paths = sorted((root / split).glob("*/000.jpg"))
        lines = [f"{path.relative_to(root / split)} {label}\n" for label, path in enumerate(paths)]
        (root / "meta" / f"{split}.txt").write_text("".join(lines))
    return root


def shrink(cfg, folder, teachers):
    """Change sizes and paths only. The linear probe's BN keeps the base model's width."""
    model, named = cfg.model, cfg.model.backbone.arch
    width = 768 if isinstance(model.get("neck"), list) else 16
    model.backbone.arch = {**ARCH, "widths": (8, 12, width), "depths": (1, 1, 1)}
    if named.startswith("vit"):
        model.backbone.arch = dict(widths=(width,), depths=(1,), num_heads=2)
    if model.type == "MRMAE":
        model.decoder = DECODER
        for name, teacher in (model.get("teachers") or {}).items():
            if teacher:
                teacher.update(teachers[name])
    else:
        cfg.checkpoint = str(folder / "backbone.pth")
        torch.save(ConvViT(model.backbone.arch).state_dict(), cfg.checkpoint)
    if "partners" in model:
        resolve(cfg)
        model = cfg.model
        alone = {key: value for key, value in model.items() if key != "partners"}
        torch.save(
            MODELS.build({**alone, "type": "ImageClassifier"}).state_dict(), folder / "b.pth"
        )
        model.partners = [str(folder / "b.pth")]
    for key in ("train_dataloader", "val_dataloader", "test_dataloader"):
        if key in cfg:
            cfg[key].update(batch_size=6, num_workers=0)
    cfg.train_dataloader.dataset.indices = 6
    cfg.train_cfg.max_epochs = 1
    cfg.param_scheduler[1].end = 1000


@pytest.mark.parametrize("name", CONFIGS, ids=lambda path: path.stem)
def test_every_config_trains_and_tests(name, tmp_path, monkeypatch, imagenet, clip_args, dino_args):
    cfg = load_config(name, {"data_root": str(imagenet), "work_dir": str(tmp_path)})
    shrink(cfg, tmp_path, dict(clip=clip_args, dino=dino_args))
    cfg.dump(tmp_path / "small.py")
    monkeypatch.setattr(sys, "argv", [])
    run_toolbox_script("train", [f"{tmp_path}/small.py", "--no-validate"])
    run_toolbox_script("test", [f"{tmp_path}/small.py", f"{tmp_path}/epoch_1.pth"])
    assert any("top1" in path.read_text() for path in tmp_path.glob("*/*.json"))

    runner = make_runner(tmp_path / "small.py", tmp_path)
    model = runner.model
    model.load_state_dict(read_weights(tmp_path))
    batch = model.data_preprocessor(next(iter(runner.train_dataloader)), True)
    model.parse_losses(model(**batch, mode="loss"))[0].backward()
    assert_all_get_gradients(model)


def rates_and_decays(name, overrides=None):
    resolve(cfg := load_config(name, overrides))
    with DefaultScope.overwrite_default_scope("mmpretrain"), torch.device("meta"):
        model = MODELS.build(cfg.model)
        groups = build_optim_wrapper(model, cfg.optim_wrapper).optimizer.param_groups
    settings = {
        p: (group["lr"], group["weight_decay"]) for group in groups for p in group["params"]
    }
    return [(key, p, *settings[p]) for key, p in model.named_parameters() if p.requires_grad]


def test_layer_decay_gives_each_parameter_the_papers_rate():
    for name, parameter, rate, decay in rates_and_decays(FINETUNE):
        owner, part, *rest = name.split(".")
        layer = 12 if owner != "backbone" else int(rest[0]) + 1 if part == "blocks3" else 0
        assert rate == pytest.approx(5e-4 * 0.65 ** (12 - layer)), name
        assert decay == (0 if parameter.ndim == 1 or part == "pos_embed" else 0.05), name


def test_pretraining_decays_no_vector():
    for name, parameter, rate, decay in rates_and_decays(MRMAE, {"model.teachers": None}):
        assert (rate, decay) == (1.5e-4, 0 if parameter.ndim == 1 else 0.05), name


def test_the_rate_follows_the_total_batch_then_warm_up_and_cosine(tmp_path, imagenet):
    options = {
        "data_root": str(imagenet),
        "model": dict(teachers=None, backbone=dict(arch="tiny"), decoder=DECODER),
        "train_dataloader.batch_size": 2,
        "optim_wrapper.accumulative_counts": 8,
    }
    runner = make_runner(MRMAE, tmp_path, options)
    runner.optim_wrapper = runner.build_optim_wrapper(runner.optim_wrapper)
    runner.scale_lr(runner.optim_wrapper, runner.auto_scale_lr)
    schedulers = runner.build_param_scheduler(runner.param_schedulers)
    peak = 1.5e-4 * 16 / 256
    for step in range(3 * 400):
        epoch = step / 3
        share = epoch / 80 if epoch < 80 else (1 + math.cos(math.pi * (epoch - 80) / 320)) / 2
        assert runner.optim_wrapper.get_lr()["lr"][0] == pytest.approx(peak * share, abs=peak / 200)
        runner.optim_wrapper.step()
        for scheduler in schedulers:
            scheduler.step()
