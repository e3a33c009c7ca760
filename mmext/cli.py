"""The ``mmext`` command."""

import sys
from pathlib import Path
from typing import Annotated, Any

import typer
from rich.console import Console
from rich.table import Table

from mmext.demo import Part, run_demo
from mmext.stack import StackError, require_module

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)


def main() -> None:
    """Run the command. What a user can mend ends it with a message, not a traceback."""
    try:
        app()
    except (ValueError, OSError, StackError) as error:
        sys.exit(f"error: {error}")


@app.callback()
def about() -> None:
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
    cfg = _load_config(config, data_root)
    from mmext_spcl.apis import compare_radii

    rows = compare_radii(cfg, eps or [0.3, 0.4, 0.5, 0.55, 0.6, 0.65, 0.7, 0.8], checkpoint)
    table = Table("eps", *(name.replace("_", " ") for name in next(iter(rows.values()))))
    for radius, statistics in rows.items():
        table.add_row(str(radius), *(str(round(value, 3)) for value in statistics.values()))
    Console().print(table)


@app.command()
def folds(
    config: Annotated[Path, typer.Argument(exists=True, dir_okay=False, help="An SVF config.")],
    fold: Annotated[list[int] | None, typer.Option(help="Repeat it. Default: all.")] = None,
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
    cfg = _load_config(config, data_root)
    from mmext_svf.apis import folds_table, run_folds

    work_dir = work_dir or Path("work_dirs", config.stem)
    scores = run_folds(cfg, work_dir, fold, seed or (510, 365, 382, 322, 988), checkpoint)
    (work_dir / "folds.md").write_text(table := folds_table(scores), "utf-8")
    print(table)


@app.command()
def convert(
    source: Annotated[Path, typer.Argument(help="A checkpoint, or a run's work directory.")],
    target: Annotated[Path, typer.Argument(help="The .safetensors file to write.")],
    num_heads: Annotated[int | None, typer.Option(help="Of an authors' ConvMAE.")] = None,
) -> None:
    """Convert the authors' ConvMAE, SpCL, PFENet or BAM file, or strip ours for sharing."""
    from mmext.commands.convert import convert

    report = convert(source, target, num_heads)
    print(f"{source}: {report.kind}")
    for name, size in report.sizes.items():
        print(f"  {name}: {size}")
    for line in (*(f"Dropped {key}" for key in report.dropped), *report.notes):
        print(line)
    print(f"Wrote {target}, {target.stat().st_size / 1e6:.1f} MB")


@app.command()
def check(
    config: Annotated[Path, typer.Argument(exists=True, dir_okay=False, help="Any config.")],
    data_root: Annotated[str | None, typer.Option(help="Default: the config's.")] = None,
) -> None:
    """Read all of a config's data, and print the counts and every problem."""
    from mmext.commands.check import check_data

    reports = check_data(_load_config(config, data_root))
    for split, report in reports.items():
        print(f"{split}: {report.samples} read, {len(report.problems)} problems")
        for problem in report.problems:
            print(f"  {problem}")
    raise typer.Exit(any(report.problems for report in reports.values()))


@app.command()
def doctor() -> None:
    """Print what is installed, what works with it, and how to mend the rest."""
    from mmext.commands.doctor import diagnose

    found = diagnose()
    for name, version in found.installed.items():
        print(f"{name:22}{version}")
    print()
    for feature, problem in found.problems.items():
        print(f"{feature:22}{problem or 'works'}")
    raise typer.Exit(all(found.problems.values()))


def _load_config(path: Path, data_root: str | None) -> Any:
    require_module("mmengine", "mmext")
    from mmengine import Config

    cfg = Config.fromfile(path)
    if data_root is not None:
        cfg.data_root = data_root
    return cfg
