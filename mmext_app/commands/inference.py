"""The commands that take a checkpoint and images."""

from pathlib import Path
from typing import Annotated

import typer

from mmext_app.options import (
    Device,
    ForeignConfig,
    Json,
    Overrides,
    TakesOverrides,
    Weights,
    model_arguments,
    reporting,
)

app = typer.Typer()
Pictures = Annotated[Path, typer.Argument(exists=True, help="An image or a folder of them.")]
Out = Annotated[Path, typer.Option(help="A new or empty folder, or this command's from before.")]


@app.command(cls=TakesOverrides)
def segment(
    paths: Annotated[
        list[Path],
        typer.Argument(
            metavar="[WEIGHTS] QUERIES",
            help="A checkpoint or a run's work directory, then an image or a folder of them.",
        ),
    ],
    image: Annotated[list[Path], typer.Option(help="A support image; repeat it.")],
    mask: Annotated[list[Path], typer.Option(help="Its mask or label map, one for each --image.")],
    name: Annotated[
        list[str] | None, typer.Option(help="Its class, one for each --image. Default: one class.")
    ] = None,
    out: Out = Path("work_dirs/segment"),
    config: ForeignConfig = None,
    overrides: Overrides = None,
    device: Device = None,
    as_json: Json = False,
) -> None:
    """Segment the classes that a few images and masks show; writes label maps and overlays.

    Without WEIGHTS it matches DINOv2 features, which needs no training.

    Example: mmext segment photos --image cat.jpg --mask cat.png
    """
    *weights, queries = paths
    if len(weights) > 1:
        raise ValueError("Give the queries as one image or one folder.")
    is_run = any(queries.glob("*.pth")) or any(queries.glob("fold*/*.pth"))
    if not weights and (is_run or queries.suffix in (".pth", ".safetensors")):
        raise ValueError(f"{queries} holds weights: give the queries after it.")
    if not queries.exists():
        raise FileNotFoundError(f"There is no image or folder {queries}.")
    names = name or ["object"] * len(image)
    if not len(image) == len(mask) == len(names):
        raise ValueError("Give one --mask for each --image, and one --name for each or for none.")
    supports: dict[str, list[tuple[Path, Path]]] = {}
    for key, picture, path in zip(names, image, mask, strict=True):
        supports.setdefault(key, []).append((picture, path))
    model = model_arguments(next(iter(weights), None), config, device, overrides)
    with reporting(as_json) as result:
        from mmext_app.commands.segment import segment

        result |= segment(model, queries, supports, out)


@app.command(cls=TakesOverrides)
def search(
    weights: Weights,
    queries: Pictures,
    gallery: Pictures,
    top: Annotated[int, typer.Option(min=1, help="Matches per query.")] = 10,
    out: Out = Path("work_dirs/search"),
    config: ForeignConfig = None,
    overrides: Overrides = None,
    device: Device = None,
    as_json: Json = False,
) -> None:
    """Rank a gallery for each query; writes a CSV, a page, and the gallery's features for reuse.

    Example: mmext search work_dirs/run queries gallery
    """
    model = model_arguments(weights, config, device, overrides)
    with reporting(as_json) as result:
        from mmext_app.commands.reid import search

        result |= search(model, queries, gallery, top, out)


@app.command(cls=TakesOverrides)
def cluster(
    weights: Weights,
    pictures: Pictures,
    eps: Annotated[
        list[float] | None,
        typer.Option(help="The radius; default: the run's. Repeat it to only compare."),
    ] = None,
    k1: Annotated[
        int | None, typer.Option(help="Neighbours; default: the run's. Lower it for few crops.")
    ] = None,
    out: Out = Path("work_dirs/cluster"),
    config: ForeignConfig = None,
    overrides: Overrides = None,
    device: Device = None,
    as_json: Json = False,
) -> None:
    """Group unlabelled crops into identities; writes a CSV and contact sheets.

    Example: mmext cluster work_dirs/run crops --eps 0.4 --eps 0.5 --eps 0.6
    """
    model = model_arguments(weights, config, device, overrides)
    with reporting(as_json) as result:
        from mmext_app.commands.reid import cluster

        result |= cluster(model, pictures, eps, k1, out)


@app.command(cls=TakesOverrides)
def embed(
    weights: Weights,
    pictures: Pictures,
    out: Out = Path("work_dirs/embed"),
    config: ForeignConfig = None,
    overrides: Overrides = None,
    device: Device = None,
    as_json: Json = False,
) -> None:
    """Write the features of an MR-MAE, a classifier or an SpCL model to features.npz.

    Example: mmext embed work_dirs/run photos
    """
    model = model_arguments(weights, config, device, overrides)
    with reporting(as_json) as result:
        from mmext_app.commands.models import embed

        result |= embed(model, pictures, out)


@app.command(cls=TakesOverrides)
def reconstruct(
    weights: Weights,
    pictures: Pictures,
    out: Out = Path("work_dirs/reconstruct"),
    config: ForeignConfig = None,
    overrides: Overrides = None,
    device: Device = None,
    as_json: Json = False,
) -> None:
    """Draw what a pre-trained MR-MAE sees of each image, and what it restores.

    Example: mmext reconstruct work_dirs/run photos
    """
    model = model_arguments(weights, config, device, overrides)
    with reporting(as_json) as result:
        from mmext_app.commands.models import reconstruct

        result |= reconstruct(model, pictures, out)


@app.command(cls=TakesOverrides)
def export(
    weights: Weights,
    target: Annotated[Path, typer.Argument(help="The .onnx file to write.")],
    shots: Annotated[int | None, typer.Option(min=1, help="A few-shot model's supports.")] = None,
    config: ForeignConfig = None,
    overrides: Overrides = None,
    device: Annotated[str, typer.Option(help="Where PyTorch runs for the comparison.")] = "cpu",
    as_json: Json = False,
) -> None:
    """Export a classifier, a re-ID embedder or a few-shot segmentor to ONNX, and check it.

    Example: mmext export work_dirs/run model.onnx
    """
    model = model_arguments(weights, config, device, overrides)
    with reporting(as_json) as result:
        from mmext_app.commands.models import export

        result |= export(model, target, shots)
