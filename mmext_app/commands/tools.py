"""The commands that need neither data nor a config."""

from pathlib import Path
from typing import Annotated

import typer

from mmext_app.demo import Part, run_demo
from mmext_app.options import Weights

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
    from mmext_app.commands.convert import convert

    with trusting(trust_checkpoint):
        report = convert(source, target, num_heads)
    print(f"{source}: {report.kind}")
    for name, size in report.sizes.items():
        print(f"  {name}: {size}")
    for line in (*(f"Dropped {key}" for key in report.dropped), *report.notes):
        print(line)
    print(f"Wrote {target}, {target.stat().st_size / 1e6:.1f} MB")


@app.command()
def doctor() -> None:
    """Print what is installed, what works with it, and how to mend the rest.

    Example: mmext doctor
    """
    from mmext_app.commands.doctor import diagnose

    found = diagnose()
    for name, version in found.installed.items():
        print(f"{name:22}{version}")
    print()
    for feature, problem in found.problems.items():
        print(f"{feature:22}{problem or 'works'}")
    raise typer.Exit(all(found.problems.values()))
