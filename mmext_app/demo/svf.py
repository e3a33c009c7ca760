"""Few-shot segmentation with an SVF-tuned ImageNet ResNet-18, on generated shapes."""

import shutil
from pathlib import Path

import numpy as np
from PIL import Image

from mmext_app.demo.report import Result
from mmext_app.demo.scenes import write_masks
from mmext_app.demo.training import build_runner, lasting, train
from mmext_app.screen import say
from mmext_svf.engine.visualization import draw_sample

CONFIG = "svf/own/svf_baseline_r50-in1k_1xb4-4e_own.py"
BACKBONE = "resnet18.tv_in1k"


def run(folder: Path, images: int = 160, epochs: int = 5) -> list[Result]:
    write_masks(folder / "data", images, 48, height=64)
    say(f"SVF: loading {BACKBONE} (47 MB on first use)")
    settings = {
        "data_root": str(folder / "data"),
        "size": (65, 129),
        "model.backbone.backbone.name": BACKBONE,
        **lasting(epochs),
    }
    runner = build_runner(CONFIG, folder / "train", settings)
    runner.model.init_weights()
    before = runner.test()["fewshot/mIoU"]
    train(runner, "Training on 9 base classes")
    after = runner.test()["fewshot/mIoU"]
    shutil.copy(folder / "train" / "singular_values.png", folder)

    batch = next(iter(runner.test_dataloader))
    supports = batch["inputs"]["supports"], batch["inputs"]["support_masks"]
    samples = [sample.detach() for sample in runner.model.test_step(batch)]
    rows = [draw_sample(*episode) for episode in zip(samples, *supports, strict=True)]
    Image.fromarray(np.vstack(rows)).save(folder / "episodes.png")

    control = {"load_from": runner.work_dir, "test_dataloader.dataset.wrong_supports": True}
    wrong = build_runner(CONFIG, folder / "control", {**settings, **control}).test()["fewshot/mIoU"]
    return [
        Result("mIoU on 3 novel classes, %", before, after),
        Result("the same, with a wrong and the right support", wrong, after),
    ]
