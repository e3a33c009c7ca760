"""Every table of docs/measurements.md, each from a process of its own."""

import os
import shlex
import subprocess
import sys
from pathlib import Path
from typing import Annotated

import typer

Data = Annotated[Path | None, typer.Option(help="Without it, the runs that need it are left out.")]
BENCHMARKS = (
    "mrmae_step --device {device}",
    "mrmae_step --bf16 --device {device}",
    "svf_step --device {device}",
    "spcl_scale compare --device {device}",
    "iteration",
    "svf_episode --device {device}",
    "detection_step --device {device}",
    "spcl_scale grow 32500 65000 130000 --device {device}",
    "spcl_scale approximate 400000 1000000",
    "spcl_scale evaluate --device {device}",
    "listing 250000 1000000",
    "check 10000 100000",
    "startup",
    "mrmae_transfer {classes}",
    "svf_pairs {pairs}",
    "spcl_market {market}",
    "downstream overfit {coco}",
)


def main(
    device: Annotated[str, typer.Option(help="cpu or cuda.")] = "cpu",
    only: Annotated[str, typer.Option(help="Run the commands that contain this text.")] = "",
    classes: Data = None,
    pairs: Data = None,
    market: Data = None,
    coco: Data = None,
) -> None:
    """Print each benchmark's command and its table, as Markdown."""
    values = dict(device=device, classes=classes, pairs=pairs, market=market, coco=coco)
    missing = [f"{{{name}}}" for name, value in values.items() if value is None]
    hidden = dict(CUDA_VISIBLE_DEVICES="") if device == "cpu" else {}
    failed = False
    for line in BENCHMARKS:
        if only in line and not any(name in line for name in missing):
            words = [word.format(**values) for word in f"-m benchmarks.{line}".split()]
            print(f"\n## python {shlex.join(words)}\n", flush=True)
            failed |= subprocess.call([sys.executable, *words], env=os.environ | hidden) != 0
    raise typer.Exit(failed)


if __name__ == "__main__":
    typer.run(main)
