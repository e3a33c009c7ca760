"""``mmext segment``."""

import math
from pathlib import Path
from typing import Annotated, Any

import typer

from mmext_app.options import (
    Device,
    ForeignConfig,
    Json,
    Out,
    Overrides,
    Precision,
    TakesOverrides,
    loading,
    model_arguments,
    reporting,
)
from mmext_app.paths import check_exists

app = typer.Typer()

_READING = ("format", "foreground", "crowds", "skip_invalid")  # --cfg-options for --supports


@app.command(cls=TakesOverrides)
def segment(
    paths: Annotated[
        list[Path],
        typer.Argument(
            metavar="[WEIGHTS] QUERIES",
            help="A fitted model, a checkpoint or a run's directory, then an image or a folder.",
        ),
    ],
    image: Annotated[list[Path] | None, typer.Option(help="A support image; repeat it.")] = None,
    mask: Annotated[
        list[Path] | None, typer.Option(help="Its mask or label map, one for each --image.")
    ] = None,
    box: Annotated[
        list[str] | None,
        typer.Option(metavar="LEFT,TOP,RIGHT,BOTTOM", help="In pixels, in place of each --mask."),
    ] = None,
    name: Annotated[
        list[str] | None,
        typer.Option(help="Its class, one for each --image. With --supports, a class to use."),
    ] = None,
    supports: Annotated[
        Path | None,
        typer.Option(help="In place of --image: a folder of images with masks or annotations."),
    ] = None,
    negative: Annotated[
        list[Path] | None,
        typer.Option(exists=True, help="An image that shows none of the classes, or a folder."),
    ] = None,
    threshold: Annotated[
        float, typer.Option(min=0, max=1, help="A class with a lower presence gets no pixel.")
    ] = 0.5,
    refine: Annotated[
        bool, typer.Option("--refine", help="Draw edges with SAM 2.1, which needs transformers.")
    ] = False,
    sam: Annotated[
        str | None, typer.Option(help="Refine with these SAM 2.1 weights: a hub name or a folder.")
    ] = None,
    size: Annotated[
        int | None, typer.Option(help="The model sees about this many pixels a side.")
    ] = None,
    backbone: Annotated[
        str | None,
        typer.Option(help="A timm or open_clip model, or a few-shot run. Default: DINOv2-S."),
    ] = None,
    tile: Annotated[
        int | None,
        typer.Option(help="A tile's side in pixels, or 0 for none. Default: by the supports."),
    ] = None,
    out: Out = Path("work_dirs/segment"),
    config: ForeignConfig = None,
    overrides: Overrides = None,
    device: Device = None,
    precision: Precision = "auto",
    as_json: Json = False,
) -> None:
    """Segment the classes that a few labelled images show, and say which images have them.

    Without WEIGHTS it matches DINOv2 features, which needs no training. A model from 'mmext fit'
    needs no supports.

    Example: mmext segment photos --image cat.jpg --mask cat.png
    """
    weights, queries = _weights_and_queries(paths)
    if supports and (image or mask or box):
        raise ValueError("Give the supports as a folder, or with --image, but not both.")
    for path in filter(None, (supports, *(image or ()), *(mask or ()))):
        check_exists(path)
    model = model_arguments(weights, config, device, overrides, precision)
    with reporting(as_json) as result:
        with loading():
            from mmext.inference import list_pictures
            from mmext_svf.apis import FewShotInferencer
            from mmext_svf.apis.results import write_results
            from mmext_svf.apis.supports import SupportSet, read_supports

            given: Any = None  # a fitted model has its classes
            if supports:
                pairs = model[3]
                reading = {key: pairs.pop(key) for key in _READING if key in pairs}
                given = read_supports(supports, name, **reading)
            elif image or mask or box or name or not weights:
                given = _examples(image, mask, box, name)
            negatives = [path for place in negative or () for path in list_pictures(place)]
            examples = SupportSet.of(given, negatives)
            options: dict[str, Any] = dict(size=size, backbone=backbone, refine=sam or refine)
            inferencer = FewShotInferencer(*model, **options)
        result |= write_results(inferencer, queries, examples, out, threshold, tile)


def _weights_and_queries(paths: list[Path]) -> tuple[Path | None, Path]:
    *weights, queries = paths
    if len(weights) > 1:
        raise ValueError("Give the queries as one image or one folder.")
    is_run = any(queries.glob("*.pth")) or any(queries.glob("fold*/*.pth"))
    if not weights and (is_run or queries.suffix in (".pth", ".safetensors")):
        raise ValueError(f"{queries} holds weights: give the queries after it.")
    if not queries.exists():
        raise FileNotFoundError(f"There is no image or folder {queries}.")
    return next(iter(weights), None), queries


def _examples(
    images: list[Path] | None,
    masks: list[Path] | None,
    boxes: list[str] | None,
    names: list[str] | None,
) -> dict[str, list[tuple[Path, Any]]]:
    if not images:
        raise ValueError("Give an --image with its --mask or --box, or a folder as --supports.")
    if masks and boxes:
        raise ValueError("Give masks or boxes for all images. A --supports folder may mix them.")
    marks, names = masks or [*map(_box, boxes or ())], names or ["object"] * len(images)
    if not len(images) == len(marks) == len(names):
        raise ValueError(
            "Give one --mask for each --image, or one --box, and one --name for each or for none."
        )
    examples: dict[str, list[tuple[Path, Any]]] = {}
    for name, image, mark in zip(names, images, marks, strict=True):
        examples.setdefault(name, []).append((image, mark))
    return examples


def _box(text: str) -> Any:
    from mmext_svf.apis import Box

    try:
        sides = [float(side) for side in text.replace(",", " ").split()]
    except ValueError:
        sides = []
    if len(sides) != 4 or not math.isfinite(sum(sides)):
        raise ValueError(f"--box takes LEFT,TOP,RIGHT,BOTTOM in pixels; got '{text}'.")
    return Box(*sides)
