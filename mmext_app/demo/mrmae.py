"""MR-MAE pre-training with a DINO teacher, then fine-tuning, on generated shapes."""

from pathlib import Path
from statistics import mean

import torch
from mmengine.runner import Runner
from PIL import Image

from mmext_app.demo.report import Result
from mmext_app.demo.shapes import write_class_folders
from mmext_app.demo.training import build_runner, train
from mmext_app.screen import say
from mmext_mrmae.core.drawing import draw_pretext

TEACHER = "vit_small_patch16_224.dino"  # a quarter of CLIP's cost


def run(folder: Path, images_per_class: int = 48, epochs: int = 10) -> list[Result]:
    data = folder / "data"
    write_class_folders(data, images_per_class, images_per_class // 2, size=110)
    say(f"MR-MAE: loading the teacher {TEACHER} (87 MB on first use)")
    common = {"data_root": str(data), "train_cfg.max_epochs": epochs}

    pretraining = build_runner(
        "mrmae/folder/mrmae_convvit-tiny_1xb16-15e_folder.py",
        folder / "pretrain",
        {
            **common,
            "model.teachers": dict(clip=None, dino=dict(type="TimmTeacher", name=TEACHER)),
        },
    )
    knn_before = pretraining.test()["knn/top1"]
    train(pretraining, "Pre-training")
    knn_after = pretraining.test()["knn/top1"]
    _save_reconstruction(pretraining, folder / "reconstruction.png")

    top1 = []
    for name, checkpoint in (("scratch", None), ("finetune", pretraining.work_dir)):
        runner = build_runner(
            "mrmae/folder/convvit-tiny_1xb32-30e_folder.py",
            folder / name,
            {**common, "checkpoint": checkpoint, "train_cfg.max_epochs": max(epochs // 2, 1)},
        )
        train(runner, "Fine-tuning" if checkpoint else "The same without pre-training")
        top1.append(runner.test()["accuracy/top1"])

    def loss(name: str) -> Result:
        values = pretraining.message_hub.get_scalar(f"train/loss_{name}").data[0].tolist()
        return Result(f"{name} loss", mean(values[:5]), mean(values[-5:]))

    return [
        loss("reconstruction"),
        loss("mimic"),
        Result("kNN top-1, %", knn_before, knn_after),
        Result("classifier top-1, %, without and with pre-training", *top1),
    ]


def _save_reconstruction(runner: Runner, path: Path) -> None:
    unseen = runner.test_dataloader.dataset.queries
    step = len(unseen) // len(unseen.CLASSES)
    batch = torch.stack([unseen[i]["inputs"] for i in range(0, len(unseen), step)])
    model = runner.model
    images = model.data_preprocessor(dict(inputs=batch))["inputs"]
    Image.fromarray(draw_pretext(model.task, model.backbone, images)).save(path)
