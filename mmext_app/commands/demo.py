"""``mmext demo``."""

from pathlib import Path
from typing import Annotated

import typer

from mmext_app.demo import Part, run_demo

app = typer.Typer()


@app.command()
def demo(
    parts: Annotated[list[Part] | None, typer.Argument(help="Default: all parts.")] = None,
    work_dir: Annotated[Path, typer.Option(help="Where the results go.")] = Path("work_dirs/demo"),
) -> None:
    """Train on small generated data sets, and leave a results table and pictures.

    Example: mmext demo svf
    """
    run_demo(parts or list(Part), work_dir)
