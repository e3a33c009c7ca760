"""``mmext search`` and ``mmext cluster``."""

from pathlib import Path
from typing import Annotated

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
        with loading():
            from mmext_spcl.apis import ReIDInferencer
            from mmext_spcl.apis.results import write_rankings

            inferencer = ReIDInferencer(*model)
        result |= write_rankings(inferencer, queries, gallery, top, out)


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
        with loading():
            from mmext_spcl.apis import ReIDInferencer
            from mmext_spcl.apis.results import write_groups

            inferencer = ReIDInferencer(*model)
        result |= write_groups(inferencer, pictures, eps, k1, out)
