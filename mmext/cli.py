"""The ``mmext`` command."""

from pathlib import Path
from typing import Annotated

import typer
from rich.console import Console
from rich.table import Table

from mmext.demo import Part, run_demo

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)


@app.callback()
def main() -> None:
    """OpenMMLab plugins for MR-MAE, SVF and SpCL."""


@app.command()
def demo(
    parts: Annotated[list[Part] | None, typer.Argument(help="Default: all parts.")] = None,
    work_dir: Annotated[Path, typer.Option(help="Where the results go.")] = Path("work_dirs/demo"),
) -> None:
    """Train on small generated data sets, and leave a results table and pictures."""
    run_demo(parts or list(Part), work_dir)


@app.command()
def radii(
    config: Annotated[Path, typer.Argument(exists=True, dir_okay=False, help="An SpCL config.")],
    eps: Annotated[
        list[float] | None, typer.Option(help="A radius; repeat it. Default: 0.3 to 0.8.")
    ] = None,
    checkpoint: Annotated[
        str | None, typer.Option(help="Default: the weights that training starts from.")
    ] = None,
    data_root: Annotated[str | None, typer.Option(help="Default: the config's.")] = None,
) -> None:
    """Print SpCL's clusters and outliers for a range of radii, without training."""
    from mmengine import Config

    from mmext_spcl.apis import compare_radii

    cfg = Config.fromfile(config)
    if data_root is not None:
        cfg.data_root = data_root
    rows = compare_radii(cfg, eps or [0.3, 0.4, 0.5, 0.55, 0.6, 0.65, 0.7, 0.8], checkpoint)
    table = Table("eps", *(name.replace("_", " ") for name in next(iter(rows.values()))))
    for radius, statistics in rows.items():
        table.add_row(str(radius), *(str(round(value, 3)) for value in statistics.values()))
    Console().print(table)


@app.command()
def folds(
    config: Annotated[Path, typer.Argument(exists=True, dir_okay=False, help="An SVF config.")],
    fold: Annotated[list[int] | None, typer.Option(help="Repeat it. Default: 0 to 3.")] = None,
    seed: Annotated[
        list[int] | None, typer.Option(help="Of the test episodes; repeat it. Default: BAM's five.")
    ] = None,
    checkpoint: Annotated[
        str | None, typer.Option(help="Only test this file; {fold} stands for the fold.")
    ] = None,
    work_dir: Annotated[Path | None, typer.Option(help="Default: work_dirs/CONFIG.")] = None,
    data_root: Annotated[str | None, typer.Option(help="Default: the config's.")] = None,
) -> None:
    """Train and test a few-shot config on each fold, and print the papers' table."""
    from mmengine import Config

    from mmext_svf.apis import folds_table, run_folds

    cfg = Config.fromfile(config)
    if data_root is not None:
        cfg.data_root = data_root
    work_dir = work_dir or Path("work_dirs", config.stem)
    scores = run_folds(
        cfg, work_dir, fold or range(4), seed or (510, 365, 382, 322, 988), checkpoint
    )
    (work_dir / "folds.md").write_text(table := folds_table(scores), "utf-8")
    print(table)
