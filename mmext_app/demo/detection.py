"""Mask R-CNN on generated shapes, from the backbone that the MR-MAE part pre-trains."""

from pathlib import Path

import numpy as np
from mmdet.apis import DetInferencer
from PIL import Image

from mmext.io.checkpoints import find_checkpoint, latest_checkpoint
from mmext_app.demo import mrmae
from mmext_app.demo.report import Result
from mmext_app.demo.scenes import write_objects
from mmext_app.demo.training import build_runner, lasting, train

CONFIG = "mrmae/detection/mask-rcnn_convvit-tiny_1xb2-50e_own.py"


def run(folder: Path, images: int = 64, epochs: int = 8) -> list[Result]:
    pretraining = folder.parent / "mrmae"
    if latest_checkpoint(pretraining / "pretrain") is None:
        mrmae.run(pretraining)
    write_objects(folder / "data", images, 16, height=80)
    runner = build_runner(
        CONFIG,
        folder / "train",
        {
            "checkpoint": str(pretraining / "pretrain"),
            "data_root": str(folder / "data"),
            "scale": (160, 160),
            "model.train_cfg.rcnn.sampler.num": 32,
            **lasting(epochs),
        },
    )
    runner.model.init_weights()
    before = runner.test()
    train(runner, "Fine-tuning Mask R-CNN")
    after = runner.test()
    detector = DetInferencer(weights=str(find_checkpoint(runner.work_dir)), show_progress=False)
    unseen = [str(path) for path in sorted((folder / "data/images").glob("val*"))[:4]]
    drawn = detector(unseen, return_vis=True, pred_score_thr=0.5)["visualization"]
    Image.fromarray(np.hstack(drawn)).save(folder / "detections.png")
    return [
        Result(f"{name} AP50, %", *(100 * s.get(f"coco/{key}_mAP_50", 0) for s in (before, after)))
        for name, key in (("box", "bbox"), ("mask", "segm"))
    ]
