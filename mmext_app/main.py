"""The ``mmext`` command. Its modules import torch and the plugins only when a command runs."""

import sys

import typer

from mmext.messages import StackError
from mmext_app.commands import (
    check,
    compare,
    convert,
    demo,
    doctor,
    fit,
    models,
    reid,
    segment,
    training,
)

app = typer.Typer(
    help="OpenMMLab plugins for MR-MAE, SVF and SpCL.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
)
for _part in (training, check, segment, fit, reid, models, compare, convert, demo, doctor):
    app.add_typer(_part.app)


def main() -> None:
    """Run the command. What a user can mend ends it with a message, not a traceback."""
    try:
        app()
    except (ValueError, OSError, FloatingPointError, StackError) as error:
        sys.exit(f"error: {' '.join(str(error).splitlines())}")
