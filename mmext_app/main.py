"""The ``mmext`` command. Its modules import torch and the plugins only when a command runs."""

import shlex
import sys
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from mmext.messages import StackError, first_line
from mmext_app.commands import (
    check,
    compare,
    configs,
    convert,
    demo,
    doctor,
    fit,
    models,
    reid,
    segment,
    studies,
    studio,
    training,
)
from mmext_app.options import COMMAND_LINE, VERBOSE

_JOBS = {
    "Start here": ("demo", "doctor"),
    "Train": ("check", "train", "test", "configs"),
    "Segment": ("segment", "studio", "fit", "folds"),
    "Re-identify": ("search", "cluster", "radii"),
    "Use a backbone": ("embed", "compare", "reconstruct"),
    "Share a model": ("export", "convert"),
}


class _Commands(TyperGroup):
    """Lists the commands by job, and takes ``--verbose`` after a command too."""

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        listed = {}
        for job, names in _JOBS.items():
            for name in (name for name in names if name in self.commands):
                listed[name] = command = self.commands[name]
                vars(command)["rich_help_panel"] = job
        self.commands = listed | dict(self.commands)

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        ctx.meta[COMMAND_LINE] = shlex.join(["mmext", *args])
        return super().parse_args(ctx, sorted(args, key=lambda arg: arg != VERBOSE))


app = typer.Typer(
    cls=_Commands, add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False
)
for _part in (
    training,
    check,
    configs,
    studies,
    studio,
    segment,
    fit,
    reid,
    models,
    compare,
    convert,
    demo,
    doctor,
):
    app.add_typer(_part.app)


@app.callback()
def _shared_flags(
    verbose: Annotated[
        bool, typer.Option(VERBOSE, help="With any command: show the full log, and tracebacks.")
    ] = False,
) -> None:
    """Pre-train, segment from a few examples, and re-identify, on your own images.

    'mmext COMMAND --help' shows a command's flags and an example.
    """


def main() -> None:
    """Run the command. An error ends it with one line, and a traceback only on request."""
    try:
        app()
    except Exception as error:
        if VERBOSE in sys.argv:
            raise
        sys.exit(f"error: {_explained(error)}")


def _explained(error: Exception) -> str:
    if isinstance(error, ValueError | OSError | FloatingPointError | StackError):
        return " ".join(str(error).splitlines())
    if "out of memory" in str(error):
        return "The GPU is out of memory. Lower --size or, in training, --batch-size."
    return f"{type(error).__name__}: {first_line(error)} (--verbose shows the traceback)"
