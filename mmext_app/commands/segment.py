"""``mmext segment``."""

from pathlib import Path
from typing import Annotated

import typer

from mmext_app.options import (
    Device,
    ForeignConfig,
    Json,
    Out,
    Overrides,
    TakesOverrides,
    loading,
    model_arguments,
    reporting,
)

app = typer.Typer()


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
        with loading():
            from mmext_svf.apis import FewShotInferencer
            from mmext_svf.apis.results import write_label_maps

            inferencer = FewShotInferencer(*model)
        result |= write_label_maps(inferencer, queries, supports, out)
