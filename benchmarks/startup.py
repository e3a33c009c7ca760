"""Seconds from typing an inference command to its end, with shipped models and next to no data."""

import os
import re
import statistics
import subprocess
import sys
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated

import numpy as np
import typer
from PIL import Image

from benchmarks.measure import seconds

SUPPORT = "images/0.jpg --image images/1.jpg --mask mask.png"
COMMANDS = {
    "segment, no training": f"segment {SUPPORT}",
    "segment, ResNet-50": f"segment svf_baseline_r50-in1k_1xb8-50e_own.pth {SUPPORT}",
    "search, ResNet-50": "search spcl_r50_1xb64-50e_own.pth images/0.jpg images/1.jpg",
    "cluster, ResNet-50": "cluster spcl_r50_1xb64-50e_own.pth images",
    "embed, ConvViT-B": "embed convvit-base_mrmae-pre_8xb128-100e_in1k.pth images/0.jpg",
}
# The checkout that is timed runs this, so that it gets checkpoints of its own kind.
WRITE_CHECKPOINTS = """
import sys, torch
from pathlib import Path
from mmengine import Config
from mmengine.registry import MODELS, init_default_scope
from mmext.engine.settings import resolve

for name in sys.argv[2:]:
    cfg = Config.fromfile(next(Path(sys.argv[1], "configs").rglob(name.replace(".pth", ".py"))))
    resolve(cfg)
    init_default_scope(cfg.default_scope)
    model = MODELS.build(cfg.model)
    if "backbone" in cfg.model.backbone:
        model.backbone.load_state_dict(MODELS.build(cfg.model.backbone.backbone).state_dict())
    torch.save(dict(state_dict=model.state_dict(), meta=dict(cfg=cfg.pretty_text)), name)
"""


def write_images(folder: Path) -> None:
    (folder / "images").mkdir()
    for number in range(2):
        pixels = np.random.default_rng(number).integers(0, 256, (8, 8, 3), np.uint8)
        Image.fromarray(pixels).resize((320, 240)).save(folder / f"images/{number}.jpg")
    Image.fromarray(np.tri(240, 320, dtype=bool)).save(folder / "mask.png")


def main(
    checkout: Annotated[Path, typer.Option(help="The source to time.")] = Path(__file__).parents[1],
    repeats: int = 3,
) -> None:
    """Print each command's median, after a first run that fills the caches."""
    checkout = checkout.resolve()
    (module,) = re.findall(r'mmext = "(.+):main"', (checkout / "pyproject.toml").read_text())
    with TemporaryDirectory() as folder:
        environment = dict(os.environ, PYTHONPATH=str(checkout))
        run = partial(
            subprocess.run, cwd=folder, env=environment, check=True, stdout=subprocess.DEVNULL
        )
        write_images(Path(folder))
        names = sorted(set(re.findall(r"\S+\.pth", " ".join(COMMANDS.values()))))
        run([sys.executable, "-c", WRITE_CHECKPOINTS, str(checkout), *names])
        print("| Command | Seconds |", "|---|---|", sep="\n")
        for title, line in COMMANDS.items():
            command = [sys.executable, "-c", f"from {module} import main; main()", *line.split()]
            times = [seconds(partial(run, command)) for _ in range(1 + repeats)]
            print(f"| {title} | {statistics.median(times[1:]):.1f} |", flush=True)


if __name__ == "__main__":
    typer.run(main)
