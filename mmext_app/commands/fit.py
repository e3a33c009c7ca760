"""``mmext fit``."""

from pathlib import Path
from typing import Annotated, Any

import typer

from mmext_app.options import (
    Json,
    OneDevice,
    TakesOverrides,
    check_device,
    loading,
    parsed_overrides,
    reporting,
)
from mmext_app.paths import check_weights

app = typer.Typer()

_WORST = 3


@app.command(cls=TakesOverrides)
def fit(
    images: Annotated[
        Path,
        typer.Argument(exists=True, file_okay=False, help="A folder with masks or annotations."),
    ],
    out: Annotated[Path, typer.Option(help="The new model.")] = Path("work_dirs/fit.safetensors"),
    name: Annotated[
        list[str] | None,
        typer.Option(help="A class to learn, or the name of the next mask value; repeat it."),
    ] = None,
    size: Annotated[
        int | None, typer.Option(help="The model sees about this many pixels a side.")
    ] = None,
    tile: Annotated[
        int | None,
        typer.Option(help="A tile's side in pixels, or 0 for none. Default: by the objects' size."),
    ] = None,
    backbone: Annotated[
        str | None, typer.Option(help="A plain ViT of timm or open_clip. Default: DINOv2-S.")
    ] = None,
    weights: Annotated[
        Path | None, typer.Option(help="A file of the backbone's weights, instead of a download.")
    ] = None,
    steps: Annotated[
        int | None, typer.Option(help="How long to try tuning singular values, or 0 to skip it.")
    ] = None,
    seed: Annotated[int, typer.Option(min=0, help="Of the augmentation in tuning.")] = 0,
    options: Annotated[
        list[str] | None,
        typer.Option(
            "--cfg-options", metavar="KEY=VALUE ...", help="For reading files, as in format=coco."
        ),
    ] = None,
    device: OneDevice = None,
    as_json: Json = False,
) -> None:
    """Learn your own classes from 1 to 100 labelled images.

    It prints a cross-validated score. 'mmext segment' runs the model, and needs no examples then.

    Example: mmext fit labelled --out model.safetensors
    """
    flags = dict(size=size, tile=tile, backbone=backbone, pretrained=weights, steps=steps)
    given: dict[str, Any] = {key: value for key, value in flags.items() if value is not None}
    arguments: dict[str, Any] = dict(images=images, out=out, classes=name, seed=seed, device=device)
    arguments |= given | parsed_overrides(options)
    check_device(device)
    if weights is not None:
        check_weights(weights)
    with reporting(as_json) as result:
        with loading():
            from mmext_svf import apis

        report = apis.fit(**arguments)
        result |= _as_data(report) if as_json else _as_text(report)


def _as_data(report: Any) -> dict[str, Any]:
    return dict(vars(report), tuning=report.tuning and vars(report.tuning), notes=report.notes())


def _as_text(report: Any) -> dict[str, Any]:
    images, groups = sum(map(len, report.groups)), len(report.groups)
    alike = f", in {groups} groups of look-alikes" if 1 < groups < images else ""
    tiled = f", in tiles of {report.tile} pixels" if report.tile else ""
    worst = sorted(report.image_iou, key=report.image_iou.get)[:_WORST]
    return {
        "images": f"{images}{alike}{tiled}",
        "class": [
            f"{name}, images {count}"
            + (f", IoU {report.iou[name]:.1f}" if name in report.iou else "")
            for name, count in report.shown.items()
        ],
        "mIoU": "none" if report.miou is None else f"{report.miou:.1f}, cross-validated",
        "worst": [f"{path}, IoU {report.image_iou[path]:.1f}" for path in worst],
        "tuning": _tuning(report.tuning),
        "note": report.notes(),
        "model": report.path,
    }


def _tuning(trial: Any) -> str:
    if trial is None:
        return "not tried"
    verdict = "kept" if trial.helps else "dropped, as no clear gain"
    change = f"{trial.before:.1f} to {trial.after:.1f}"
    return f"{verdict}. It took the mIoU of {trial.images} held-out images from {change}"
