"""The ``mmext`` command."""

from pathlib import Path
from typing import Annotated

import typer

from mmext.demo import Part, run_demo

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)


@app.callback()
def main() -> None:
    """OpenMMLab plugins for MR-MAE."""


@app.command()
def demo(
    parts: Annotated[list[Part] | None, typer.Argument(help="Default: all parts.")] = None,
    work_dir: Annotated[Path, typer.Option(help="Where the results go.")] = Path("work_dirs/demo"),
) -> None:
    """Train on small generated data sets, and leave a results table and pictures."""
    run_demo(parts or list(Part), work_dir)
