"""``mmext embed``, ``mmext reconstruct`` and ``mmext export``."""

from importlib import import_module
from pathlib import Path
from typing import Annotated, Any

import typer

from mmext_app.commands.reid import WEIGHTS_HELP, split_paths
from mmext_app.inferencers import open_model
from mmext_app.options import (
    Device,
    ForeignConfig,
    Images,
    Json,
    Out,
    Overrides,
    Precision,
    TakesOverrides,
    Weights,
    loading,
    model_arguments,
    reporting,
)

app = typer.Typer()
Crops = Annotated[
    Path | None, typer.Option(exists=True, help="Your crops, to whiten an untrained backbone on.")
]


@app.command(cls=TakesOverrides)
def embed(
    paths: Annotated[list[Path], typer.Argument(metavar="[WEIGHTS] IMAGES", help=WEIGHTS_HELP)],
    crops: Crops = None,
    out: Out = Path("work_dirs/embed"),
    config: ForeignConfig = None,
    overrides: Overrides = None,
    device: Device = None,
    precision: Precision = "auto",
    as_json: Json = False,
) -> None:
    """Write each image's features to features.npz.

    WEIGHTS is a pre-training run, a classifier or a re-ID model.

    An untrained backbone is whitened on the images, or on --crops. To compare the features of two
    calls, give both the same --crops.

    Example: mmext embed work_dirs/run photos
    """
    weights, images = split_paths(paths, "IMAGES")
    model = model_arguments(weights, config, device, overrides, precision)
    with reporting(as_json) as result:
        inferencer = open_model(model, "MRMAE", "ImageClassifier", "SpCL")
        inferencer = _whitened(inferencer, crops, result)
        if getattr(inferencer, "needs_whitening", False):
            result["whitened_on"] = images
        is_reid = "SpCL" in inferencer.model_types
        writer = import_module("mmext_spcl.apis.results" if is_reid else "mmext.inference.results")
        result |= writer.write_features(inferencer, images, out)


@app.command(cls=TakesOverrides)
def reconstruct(
    weights: Weights,
    images: Images,
    out: Out = Path("work_dirs/reconstruct"),
    config: ForeignConfig = None,
    overrides: Overrides = None,
    device: Device = None,
    precision: Precision = "auto",
    as_json: Json = False,
) -> None:
    """Draw how a pre-trained MR-MAE reconstructs masked images.

    Example: mmext reconstruct work_dirs/run photos
    """
    model = model_arguments(weights, config, device, overrides, precision)
    with reporting(as_json) as result:
        with loading():
            from mmext_mrmae.apis import ReconstructionInferencer
            from mmext_mrmae.apis.results import write_drawings

            inferencer = ReconstructionInferencer(*model)
        result |= write_drawings(inferencer, images, out)


@app.command(cls=TakesOverrides)
def export(
    paths: Annotated[list[Path], typer.Argument(metavar="[WEIGHTS] FILE.onnx", help=WEIGHTS_HELP)],
    crops: Crops = None,
    shots: Annotated[int | None, typer.Option(min=1, help="A few-shot model's supports.")] = None,
    config: ForeignConfig = None,
    overrides: Overrides = None,
    device: Annotated[str, typer.Option(help="Where PyTorch runs for the comparison.")] = "cpu",
    as_json: Json = False,
) -> None:
    """Export a model to ONNX, and check the file.

    WEIGHTS is a pre-training run, a classifier, a re-ID model or a segmentor.

    Example: mmext export work_dirs/run model.onnx
    """
    *weights, target = paths
    if len(weights) > 1 or not (weights or target.suffix == ".onnx"):
        raise ValueError("Give [WEIGHTS] FILE.onnx: the weights, if any, then the file to write.")
    model = model_arguments(next(iter(weights), None), config, device, overrides)
    with reporting(as_json) as result:
        if shots:
            difference = open_model(model, "FewShotSegmentor").export(target, shots)
        else:
            kinds = ("MRMAE", "ImageClassifier", "SpCL", "FewShotSegmentor", "FittedSegmentor")
            inferencer = _whitened(open_model(model, *kinds), crops, result)
            if getattr(inferencer, "needs_whitening", False):
                result["warning"] = "The backbone is not whitened. With --crops it matches better."
            difference = inferencer.export(target)
        result |= dict(wrote=target, largest_difference=float(f"{difference:.2g}"))


def _whitened(inferencer: Any, crops: Path | None, result: dict[str, Any]) -> Any:
    if crops is None:
        return inferencer
    if not getattr(inferencer, "needs_whitening", False):
        raise ValueError(
            "--crops whitens an untrained re-ID backbone, and these are other weights."
        )
    result["whitened_on"] = crops
    return inferencer.whitened_on(crops)
