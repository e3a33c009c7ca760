"""``mmext compare``."""

from pathlib import Path
from typing import Annotated, Any

import typer
from rich.console import Console
from rich.table import Column, Table

from mmext_app.inferencers import open_model
from mmext_app.options import Device, Json, Precision, loading, model_arguments, reporting

app = typer.Typer()
_KINDS = ("MRMAE", "ImageClassifier", "SpCL")


@app.command()
def compare(
    weights: Annotated[list[str], typer.Argument(help="Runs, checkpoints and backbones' names.")],
    data: Annotated[Path, typer.Argument(exists=True, help="Images in one folder per class.")],
    size: Annotated[
        int, typer.Option(min=32, help="The input size of downloaded backbones.")
    ] = 224,
    device: Device = None,
    precision: Precision = "auto",
    as_json: Json = False,
) -> None:
    """Compare runs and downloaded backbones on your labelled images.

    Example: mmext compare work_dirs/run vit_small_patch14_reg4_dinov2.lvd142m photos
    """
    models = {name: model_arguments(Path(name), None, device, None, precision) for name in weights}
    with reporting(as_json) as result:
        with loading():
            from mmext.backbones.factory import is_backbone_name
            from mmext.data.class_folders import ClassFolders
            from mmext_mrmae.apis import BackboneInferencer, comparison

        ClassFolders(data).classes()  # before any download
        opened = {
            name: BackboneInferencer(name, size, device, precision)
            if is_backbone_name(name)
            else open_model(model, *_KINDS)
            for name, model in models.items()
        }
        found = comparison.compare(data, opened)
        result |= dict(train=found.train, scored=found.scored, unreadable=found.unreadable)
        if as_json:
            result["models"] = {name: score._asdict() for name, score in found.scores.items()}
        else:
            Console(markup=False).print(_table(found))


def _table(found: Any) -> Table:
    from mmext_mrmae.core.probes import standard_error

    numbers = ("kNN", "Linear", "Input", "Parameters", "Images/s")
    table = Table(
        Column("Model", overflow="fold"),
        *(Column(name, justify="right", no_wrap=True) for name in numbers),
        caption="Top-1 accuracy in percent, with its standard error",
    )
    for name, score in sorted(found.scores.items(), key=lambda row: -row[1].linear):
        table.add_row(
            name,
            *(f"{top1:.1f} ± {standard_error(top1, found.scored):.1f}" for top1 in score[:2]),
            "{} x {}".format(*score.size),
            f"{score.parameters / 1e6:.1f} M",
            f"{score.images_per_second:,.0f}",
        )
    return table
