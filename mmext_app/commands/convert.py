"""``mmext convert``."""

from pathlib import Path
from typing import Annotated

import typer

from mmext_app import PLUGINS
from mmext_app.options import Weights
from mmext_app.paths import check_weights

app = typer.Typer()


@app.command()
def convert(
    weights: Weights,
    target: Annotated[Path, typer.Argument(metavar="FILE.safetensors", help="The file to write.")],
    num_heads: Annotated[int | None, typer.Option(help="Of an authors' ConvMAE.")] = None,
    trust_checkpoint: Annotated[
        bool, typer.Option("--trust-checkpoint", help="Let the file run code while it loads.")
    ] = False,
) -> None:
    """Convert the authors' weights, or shrink a checkpoint for sharing.

    It reads the authors' ConvMAE, SpCL, PSPNet, PFENet and BAM files.

    Example: mmext convert convmae_base.pth base.safetensors
    """
    check_weights(weights)
    from mmext.io.checkpoints import trusting
    from mmext.io.conversion import convert

    with trusting(trust_checkpoint):
        report = convert(weights, target, PLUGINS, num_heads=num_heads)
    print(f"{weights}: {report.kind}")
    for name, size in report.sizes.items():
        print(f"  {name}: {size}")
    for line in (*(f"Dropped {key}" for key in report.dropped), *report.notes):
        print(line)
    print(f"Wrote {target}, {target.stat().st_size / 1e6:.1f} MB")
