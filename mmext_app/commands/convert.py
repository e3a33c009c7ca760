"""``mmext convert``."""

from pathlib import Path
from typing import Annotated

import typer

from mmext_app import PLUGINS
from mmext_app.options import Weights

app = typer.Typer()


@app.command()
def convert(
    source: Weights,
    target: Annotated[Path, typer.Argument(help="The .safetensors file to write.")],
    num_heads: Annotated[int | None, typer.Option(help="Of an authors' ConvMAE.")] = None,
    trust_checkpoint: Annotated[
        bool, typer.Option("--trust-checkpoint", help="Let the file run code while it loads.")
    ] = False,
) -> None:
    """Convert the authors' ConvMAE, SpCL, PFENet or BAM file, or strip ours for sharing.

    Example: mmext convert convmae_base.pth base.safetensors
    """
    from mmext.io.checkpoints import trusting
    from mmext.io.conversion import convert

    with trusting(trust_checkpoint):
        report = convert(source, target, PLUGINS, num_heads=num_heads)
    print(f"{source}: {report.kind}")
    for name, size in report.sizes.items():
        print(f"  {name}: {size}")
    for line in (*(f"Dropped {key}" for key in report.dropped), *report.notes):
        print(line)
    print(f"Wrote {target}, {target.stat().st_size / 1e6:.1f} MB")
