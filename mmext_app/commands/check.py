"""The command that reads a config's data ahead of a run."""

import logging
from itertools import islice
from pathlib import Path

import typer

from mmext_app.jobs import Job
from mmext_app.options import Data, DataRoot, Out, Overrides, TakesOverrides, Target, is_verbose
from mmext_app.screen import quiet

app = typer.Typer()
_PRINTED_CLASSES = 100


@app.command(cls=TakesOverrides)
def check(
    context: typer.Context,
    target: Target,
    data: Data = None,
    data_root: DataRoot = None,
    overrides: Overrides = None,
    out: Out = Path("work_dirs/check"),
) -> None:
    """Read all the data before training, and list its problems.

    It also counts each class, and draws samples with their labels.

    Example: mmext check reid crops
    """
    job = Job(target, data or data_root, overrides or [])
    with quiet(is_verbose(context), logging.INFO):
        cfg = job.load()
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
