"""The speed table of docs/speed.md, or every table of docs/measurements.md."""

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
    "iteration --compile",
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
    check: Annotated[
        bool, typer.Option(help="Check that each config family's accelerated steps are right.")
    ] = False,
    small: Annotated[
        bool, typer.Option(help="The speed table or the check, at tiny sizes.")
    ] = False,
    every: Annotated[
        bool, typer.Option("--all", help="Every other benchmark. On a CPU this is the default.")
    ] = False,
    only: Annotated[str, typer.Option(help="Run only what has this text in its name.")] = "",
    minutes: Annotated[float, typer.Option(help="When the table or the check gives up.")] = 7.5,
    out: Annotated[Path | None, typer.Option(help="Default: speed.json or check.json.")] = None,
    classes: Data = None,
    pairs: Data = None,
    market: Data = None,
    coco: Data = None,
) -> None:
    """Print tables as Markdown. The speed table and the check download nothing, and write JSON."""
    if device == "cpu":
        os.environ["CUDA_VISIBLE_DEVICES"] = ""
    if check or small or (device != "cpu" and not every):
        from benchmarks.table import Session  # it imports torch, which must see that variable

        session = Session(
            device, small, only, minutes, out or Path(f"{'check' if check else 'speed'}.json")
        )
        raise typer.Exit(not (session.check() if check else session.table()))
    values = dict(device=device, classes=classes, pairs=pairs, market=market, coco=coco)
    missing = [f"{{{name}}}" for name, value in values.items() if value is None]
    failed = False
    for line in BENCHMARKS:
        if only in line and not any(name in line for name in missing):
            words = [word.format(**values) for word in f"-m benchmarks.{line}".split()]
            print(f"\n## python {shlex.join(words)}\n", flush=True)
            failed |= subprocess.call([sys.executable, *words]) != 0
    raise typer.Exit(failed)


if __name__ == "__main__":
    typer.run(main)
