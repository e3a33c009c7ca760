"""Arguments and output that several commands share."""

import gc
import json
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from typing import Annotated, Any

import typer
from typer.core import TyperCommand

from mmext.io.shipped import find_config
from mmext_app.paths import check_weights

VERBOSE = "--verbose"
COMMAND_LINE = "mmext.command_line"
"""Where a context's ``meta`` has the command as it was typed."""

_DEVICE = re.compile(r"(cpu|cuda|mps|npu|xpu)(:\d+)?")

Target = Annotated[
    str,
    typer.Argument(
        metavar="TASK|CONFIG|RUN",
        help="A task of 'mmext train', a config's file or name, or a run's work directory.",
    ),
]
Data = Annotated[str | None, typer.Argument(help="Your data. A TASK needs it.")]
Weights = Annotated[Path, typer.Argument(help="A checkpoint, or a run's work directory.")]
ForeignConfig = Annotated[
    str | None, typer.Option("--config", help="Only for weights that carry no config.")
]
Overrides = Annotated[
    list[str] | None,
    typer.Option("--cfg-options", metavar="KEY=VALUE ...", help="Changes to the config."),
]
DataRoot = Annotated[str | None, typer.Option(hidden=True)]  # the same as DATA
Device = Annotated[
    str | None,
    typer.Option(
        help="cpu, cuda, cuda:N or a list such as cuda:0,cuda:1. "
        "Default: a GPU if any, and all idle ones for many images."
    ),
]
OneDevice = Annotated[str | None, typer.Option(help="cpu, cuda or cuda:N. Default: a GPU if any.")]
Precision = Annotated[
    str,
    typer.Option(help="fp32, bf16 or fp16. auto is mixed on a GPU that gains from it, else fp32."),
]
Images = Annotated[Path, typer.Argument(exists=True, help="An image or a folder of them.")]
Out = Annotated[Path, typer.Option(help="A new or empty folder, or this command's from before.")]
Json = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]


class TakesOverrides(TyperCommand):
    """Lets one ``--cfg-options`` take several pairs, as it does in the toolboxes' scripts."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        spread: list[str] = []
        for arg in args:
            if spread[-2:-1] == ["--cfg-options"] and "=" in arg and not arg.startswith("-"):
                spread.append("--cfg-options")
            spread += arg.split("=", 1) if arg.startswith("--cfg-options=") else [arg]
        return super().parse_args(ctx, spread)


def is_verbose(context: typer.Context) -> bool:
    return bool(context.find_root().params.get("verbose"))


def check_device(names: str | None) -> None:
    """Refuse what is not even shaped like a device. Whether it works, only torch can tell."""
    if names and not all(map(_DEVICE.fullmatch, names.replace(" ", "").split(","))):
        raise ValueError(f"Cannot use the device '{names}'. Give cpu, cuda or cuda:N.")


def model_arguments(
    weights: Path | None,
    config: str | None,
    device: str | None,
    pairs: list[str] | None,
    precision: str = "auto",
) -> tuple[Any, ...]:
    """Return the arguments of an inferencer, once all is checked that needs no torch."""
    if weights is not None:
        check_weights(weights, may_be_name=True)
    check_device(device)
    if precision not in ("auto", "fp32", "bf16", "fp16"):
        raise ValueError(f"--precision must be auto, fp32, bf16 or fp16; got '{precision}'.")
    return weights, config and find_config(config), device, parsed_overrides(pairs), precision


@contextmanager
def loading() -> Iterator[None]:
    """Spare imports and a model the garbage collector, which would scan them again and again."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def parsed_overrides(pairs: list[str] | None) -> dict[str, Any]:
    from mmext.config.overrides import parse_overrides

    return parse_overrides(pairs or ())


@contextmanager
def reporting(as_json: bool) -> Iterator[dict[str, Any]]:
    """Print the yielded dict at the end. With JSON, all else that is printed goes to stderr.

    If it has messages under ``unreadable``, they go to stderr and the command fails.
    """
    result: dict[str, Any] = {}
    with redirect_stdout(sys.stderr if as_json else sys.stdout):
        yield result
    problems = result.pop("unreadable", None)
    if as_json:
        listed = {"unreadable": problems} if problems else {}
        print(json.dumps(result | listed, indent=2, default=str))
    else:
        _print_plainly(result)
    if problems:
        print(*problems, sep="\n", file=sys.stderr)
        print("error: The results leave out what could not be read.", file=sys.stderr)
        raise typer.Exit(1)


def _print_plainly(result: dict[str, Any]) -> None:
    for name, value in result.items():
        for line in value if isinstance(value, list) else [value]:
            text = (
                ", ".join(f"{k} {v}" for k, v in line.items()) if isinstance(line, dict) else line
            )
            print(f"{name}: {text}")
