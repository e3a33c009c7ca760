"""SpCL's domain adaptation of an ImageNet ResNet-18, on generated pedestrians."""

import shutil
from pathlib import Path

from mmext_app.demo.people import write_market_layout
from mmext_app.demo.report import Result
from mmext_app.demo.training import build_runner, lasting, train
from mmext_app.screen import say

CONFIG = "spcl/spcl_r50_1xb64-50e_personx-to-market1501.py"
BACKBONE = "resnet18.tv_in1k"


def run(folder: Path, identities: int = 40, epochs: int = 4, iterations: int = 25) -> list[Result]:
    data = folder / "data"
    write_market_layout(data / "PersonX", site=1, identities=identities, views=2)
    write_market_layout(data / "Market-1501-v15.09.15", site=2, identities=identities, views=3)
    say(f"SpCL: loading {BACKBONE} (47 MB on first use)")

    runner = build_runner(
        CONFIG,
        folder / "train",
        {
            "data_root": str(data),
            "model.backbone.name": BACKBONE,
            "size": (64, 32),
            "train_dataloader.dataset.pipeline.3.padding": 3,
            "train_dataloader.batch_size": 32,
            "train_dataloader.sampler.iterations": iterations,
            "default_hooks.memory": dict(k1=12, k2=4),  # an identity has only 12 images
            "test_evaluator.picture": str(folder / "ranked.png"),
            **lasting(epochs),
            **{f"{loader}_dataloader.num_workers": 0 for loader in ("train", "test")},
            **{f"{loader}_dataloader.pin_memory": False for loader in ("train", "test")},
        },
    )
    runner.model.init_weights()
    before = runner.test()
    (folder / "ranked.png").replace(folder / "ranked_before.png")
    train(runner, "Adapting")
    after = runner.test()
    shutil.copy(folder / "train" / "clustering.png", folder)
    return [
        Result(f"{name} on the target, %", before[f"reid/{name}"], after[f"reid/{name}"])
        for name in ("mAP", "R1")
    ]
