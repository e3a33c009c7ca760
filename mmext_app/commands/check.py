"""The command that reads a config's data ahead of a run."""

from itertools import islice
from pathlib import Path
from typing import Annotated

import typer

from mmext_app.options import Config, DataRoot, Overrides, TakesOverrides, load_config

app = typer.Typer()
_PRINTED_CLASSES = 100


@app.command(cls=TakesOverrides)
def check(
    config: Config,
    data_root: DataRoot = None,
    overrides: Overrides = None,
    out: Annotated[
        Path, typer.Option(help="A new or empty folder, or this command's from before.")
    ] = Path("work_dirs/check"),
) -> None:
    """Read all of a config's data; prints the counts and every problem, and draws samples.

    Example: mmext check spcl_r50_1xb64-50e_own --data-root crops
    """
    cfg = load_config(config, overrides, data_root)
    from mmext.engine.checking import check_data

    reports = check_data(cfg, out)
    for split, report in reports.items():
        if report.skipped:
            print(f"{split}: nothing to score, which training does not need. {report.skipped}")
            continue
        print(f"{split}: {report.samples} read, {len(report.problems)} problems")
        for problem in report.problems:
            print(f"  {problem}")
        if report.caution:
            print(f"  Caution: {report.caution}")
        _print_classes(report.classes, out)
        if report.sheet:
            print(f"  Samples: {report.sheet}")
    raise typer.Exit(any(report.problems for report in reports.values()))


def _print_classes(classes: dict[str, tuple[int, int]], out: Path) -> None:
    if not classes:
        return
    print(f"  {'images':>8} {'objects':>8}  class")
    for name, (images, objects) in islice(classes.items(), _PRINTED_CLASSES):
        print(f"  {images:8} {objects:8}  {name}")
    if len(classes) > _PRINTED_CLASSES:
        print(f"  All {len(classes)} classes: {out / 'classes.csv'}")
