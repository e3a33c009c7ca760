"""``mmext radii`` and ``mmext folds``, which run one config in several ways and print a table."""

from pathlib import Path
from typing import Annotated

import typer
from rich.console import Console
from rich.table import Table

from mmext.io.writing import locked, written_whole
from mmext_app.jobs import Job
from mmext_app.options import (
    COMMAND_LINE,
    Data,
    DataRoot,
    Overrides,
    TakesOverrides,
    Target,
    is_verbose,
)
from mmext_app.screen import quiet

app = typer.Typer()


@app.command(cls=TakesOverrides)
def radii(
    context: typer.Context,
    target: Target,
    data: Data = None,
    eps: Annotated[
        list[float] | None, typer.Option(help="A value to try; repeat it. Default: 0.3 to 0.8.")
    ] = None,
    weights: Annotated[
        str | None,
        typer.Option("--weights", "--checkpoint", help="Default: those that training starts from."),
    ] = None,
    data_root: DataRoot = None,
    overrides: Overrides = None,
) -> None:
    """Compare values of the clustering's eps, without training.

    Example: mmext radii reid crops
    """
    job = Job(target, data or data_root, overrides or [], weights)
    with quiet(is_verbose(context)):
        cfg = job.load()
        from mmext_spcl.engine.radii import compare_radii

        rows = compare_radii(cfg, eps or [0.3, 0.4, 0.5, 0.55, 0.6, 0.65, 0.7, 0.8])
    table = Table("eps", *(name.replace("_", " ") for name in next(iter(rows.values()))))
    for value, statistics in rows.items():
        table.add_row(str(value), *(str(round(number, 3)) for number in statistics.values()))
    Console().print(table)


@app.command(cls=TakesOverrides)
def folds(
    context: typer.Context,
    target: Target,
    data: Data = None,
    fold: Annotated[list[int] | None, typer.Option(help="Repeat it. Default: all.")] = None,
    seed: Annotated[
        list[int] | None, typer.Option(help="Of the test episodes; repeat it. Default: BAM's five.")
    ] = None,
    checkpoint: Annotated[
        str | None, typer.Option(help="Only test this file; {fold} stands for the fold.")
    ] = None,
    work_dir: Annotated[
        Path | None, typer.Option(help="Default: work_dirs/TASK_DATA, or work_dirs/CONFIG.")
    ] = None,
    data_root: DataRoot = None,
    overrides: Overrides = None,
) -> None:
    """Train and test a few-shot model on each fold of the classes.

    It prints the table that the papers report.

    Example: mmext folds svf_bam_r50-psp_1xb8-200e_pascal5i-1shot
    """
    job = Job(target, data or data_root, overrides or [], work_dir=work_dir)
    work_dir, verbose = job.work_dir or Path("work_dirs", job.config.stem), is_verbose(context)
    with quiet(verbose):
        cfg = job.load()
        from mmext.engine.report import ReportHook
        from mmext.engine.watching import watched_by
        from mmext_app.progress import showing_progress
        from mmext_svf.engine.fold_runs import folds_table, run_folds

        with (
            watched_by(lambda: ReportHook(context.meta[COMMAND_LINE])),
            showing_progress(verbose, title="Fold {fold}"),
        ):
            scores = run_folds(cfg, work_dir, fold, seed or (510, 365, 382, 322, 988), checkpoint)
    with locked(work_dir), written_whole(work_dir / "folds.md") as partial:
        partial.write_text(table := folds_table(scores), "utf-8")
    print(table)
