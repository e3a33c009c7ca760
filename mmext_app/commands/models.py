"""``mmext embed``, ``mmext reconstruct`` and ``mmext export``."""

from pathlib import Path
from typing import Annotated, Any

import typer

from mmext_app.options import (
    Device,
    ForeignConfig,
    Json,
    Out,
    Overrides,
    Pictures,
    TakesOverrides,
    Weights,
    loading,
    model_arguments,
    reporting,
)

app = typer.Typer()
_INFERENCERS = {
    "FewShotSegmentor": "mmext_svf.apis:FewShotInferencer",
    "FittedSegmentor": "mmext_svf.apis:FewShotInferencer",
    "ImageClassifier": "mmext_mrmae.apis:FeatureInferencer",
    "MRMAE": "mmext_mrmae.apis:FeatureInferencer",
    "SpCL": "mmext_spcl.apis:ReIDInferencer",
}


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
        inferencer = _open(model, "MRMAE", "ImageClassifier", "SpCL")
        from mmext.inference.results import write_features

        result |= write_features(inferencer, pictures, out)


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
        from mmext_mrmae.apis import ReconstructionInferencer
        from mmext_mrmae.apis.results import write_drawings

        result |= write_drawings(ReconstructionInferencer(*model), pictures, out)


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
        if shots:
            difference = _open(model, "FewShotSegmentor").export(target, shots)
        else:
            difference = _open(
                model, "ImageClassifier", "SpCL", "FewShotSegmentor", "FittedSegmentor"
            ).export(target)
        result |= dict(wrote=target, largest_difference=float(f"{difference:.2g}"))


def _open(model: tuple[Any, ...], *kinds: str) -> Any:
    with loading():
        from mmext.inference import open_inferencer

        return open_inferencer({kind: _INFERENCERS[kind] for kind in kinds}, *model)
