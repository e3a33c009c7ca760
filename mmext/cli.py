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
    """OpenMMLab plugins for MR-MAE and SpCL."""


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
