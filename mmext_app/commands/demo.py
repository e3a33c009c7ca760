"""``mmext demo``."""

from pathlib import Path
from typing import Annotated

import typer

from mmext_app.demo import Part, run_demo
from mmext_app.options import is_verbose

app = typer.Typer()


@app.command()
def demo(
    context: typer.Context,
    parts: Annotated[list[Part] | None, typer.Argument(help="Default: all parts.")] = None,
    work_dir: Annotated[Path, typer.Option(help="Where the results go.")] = Path("work_dirs/demo"),
) -> None:
    """See each method work, in a few minutes on a CPU.

    It segments real photos, and then trains on small generated data sets.

    Example: mmext demo photos
    """
    run_demo(parts or list(Part), work_dir, is_verbose(context))
