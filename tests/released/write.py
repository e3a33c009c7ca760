"""Wrote ``release.zip`` with commit 284275c on the path. A later release adds an archive.

Run in an empty folder: ``PYTHONPATH=CHECKOUT_OF_THE_RELEASE python PATH/write.py``.
"""

import copy
import shutil
import subprocess
from pathlib import Path

import numpy as np
import open_clip
import torch
from mmengine import Config
from mmengine.registry import RUNNERS
from PIL import Image
from runs import CLIP, RESNET, RUNS, without_dropout

import mmext
from mmext_svf.core.backbones import DilatedResNet

rng = np.random.default_rng(0)


def save(path, array):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(array.astype(np.uint8)).save(path)


def blocks(colour, rows=4, columns=4):
    return np.kron(rng.integers(0, 60, (rows, columns, 3)) + colour, np.ones((8, 8, 1)))


def command(*args):
    subprocess.run(["mmext", *map(str, args)], check=True)


def write_inputs():
    colours = 190 * np.array([[1, 0, 0], [0, 1, 0], [0, 0, 1], [1, 1, 0]])
    for label, colour in enumerate(colours):
        for i in range(5):
            save(f"photos/{'abcd'[label]}/{i}.png", blocks(colour))
            save(f"crops/{label}/{i}.png", blocks(colour, 4, 2))
        for i, split in enumerate(["train"] * 2 + ["val"] * 2):
            mask = np.zeros((64, 64), int)
            mask[4 * i : 48 + 4 * i, 8:56] = label + 1
            image = blocks(0, 8, 8) + colour * (mask[..., None] > 0)
            save(f"labelled/images/{split}/{label}{i}.png", image)
            save(f"labelled/masks/{split}/{label}{i}.png", mask)
    save("support.png", 255 * (mask > 0))
    Path("labelled/classes.txt").write_text("a\nb\nc\nd\n")
    torch.manual_seed(0)
    torch.save(open_clip.create_model("ViT-B-16", **CLIP).state_dict(), "clip.pt")
    torch.save(DilatedResNet(**RESNET, zero_init_last=False).state_dict(), "resnet.pth")


def write_run(name, config, overrides):
    """Leave the first epoch's checkpoint, and return what the release made of it."""
    cfg = Config.fromfile(Path(mmext.__file__).parents[1] / "configs" / config)
    cfg.merge_from_dict({**copy.deepcopy(overrides), "work_dir": name, "experiment_name": name})
    end = without_dropout(RUNNERS.build(cfg)).train()
    recorded = dict(end={k: p.detach() for k, p in end.named_parameters() if p.requires_grad})
    for path in Path(name).iterdir():
        if path.name != "epoch_1.pth" and path.suffix != ".py":
            shutil.rmtree(path) if path.is_dir() else path.unlink()
    command("convert", name, f"{name}.safetensors")
    cfg.merge_from_dict(dict(load_from=name, work_dir="scratch", experiment_name=f"{name}-test"))
    runner = RUNNERS.build(cfg)
    recorded["scores"] = {key: float(value) for key, value in runner.test().items()}
    if name == "svf":
        batch = next(iter(runner.test_dataloader))
        with torch.no_grad():
            recorded["logits"] = runner.model.test_step(batch)[0].seg_logits.data
    else:
        command("embed", name, "crops", "--out", f"{name}-features")
    if name == "classifier":
        data = runner.test_dataloader.dataset
        recorded["held_out"] = [data.get_data_info(i)["img_path"] for i in range(len(data))]
    return recorded


if __name__ == "__main__":
    write_inputs()
    torch.save({name: write_run(name, *run) for name, run in RUNS.items()}, "recorded.pt")
    command("search", "spcl", "crops/0/0.png", "crops", "--out", "search")
    command("export", "spcl", "spcl.onnx")
    shutil.rmtree("scratch")
    shutil.make_archive(str(Path(__file__).with_name("release")), "zip")
