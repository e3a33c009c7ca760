"""Time and peak memory of ``mmext check`` on generated images."""

import os
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated

import numpy as np
import typer
from mmengine import Config
from PIL import Image

from benchmarks.measure import in_fresh_process, peak_gb, seconds
from mmext.engine.checking import check_data
from mmext.io.shipped import find_config

CONFIGS = ("convvit-tiny_1xb32-30e_folder", "spcl_r18_1xb32-15e_own")
CLASSES = 100


def measure(config: str, folder: Path) -> tuple[float, float]:
    cfg = Config.fromfile(find_config(config))
    cfg.data_root = str(folder / "images")

    def check() -> None:
        reports = check_data(cfg, folder / "check")
        if problems := [problem for report in reports.values() for problem in report.problems]:
            raise ValueError(problems[0])

    return seconds(check), peak_gb()


def write_image(folder: Path, number: int, size: int) -> None:
    path = folder / f"class{number % CLASSES}" / f"{number:08}.jpg"
    path.parent.mkdir(parents=True, exist_ok=True)
    pixels = np.random.default_rng(number).integers(0, 256, (8, 8, 3), np.uint8)
    Image.fromarray(pixels).resize((size, size), Image.Resampling.BILINEAR).save(path)


def main(
    counts: list[int], size: Annotated[int, typer.Option(help="The images' side.")] = 128
) -> None:
    """Grow class folders to each of the rising COUNTS, and check them as classes and as crops."""
    rows = []
    with TemporaryDirectory() as name:
        for start, count in zip([0, *counts], counts, strict=False):
            for number in range(start, count):
                write_image(Path(name, "images"), number, size)
            os.environ["XDG_CACHE_HOME"] = f"{name}/cache{count}"  # nothing is known beforehand
            for config in CONFIGS:
                time, memory = in_fresh_process(measure, config, Path(name))
                each = 1000 * time / count
                rows.append(f"| {config} | {count} | {time:.1f} | {each:.2f} | {memory:.2f} |")
    print("| Config | Images | Seconds | ms per image | GB in the main process |")
    print("|---|---|---|---|---|", *rows, sep="\n")


if __name__ == "__main__":
    typer.run(main)
