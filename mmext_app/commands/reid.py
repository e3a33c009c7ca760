"""``mmext search`` and ``mmext cluster``."""

from pathlib import Path
from typing import Annotated, Any

import typer

from mmext_app.inferencers import open_reid
from mmext_app.options import (
    Device,
    ForeignConfig,
    Json,
    Out,
    Overrides,
    Precision,
    TakesOverrides,
    model_arguments,
    reporting,
)
from mmext_app.paths import check_exists

app = typer.Typer()

WEIGHTS_HELP = (
    "WEIGHTS is a checkpoint, a run's work directory or a backbone's name; without it, a default "
    "re-ID backbone is used."
)
_CROPS_HELP = "Crops are an image, a folder, a CSV file, or frames with MOT text or COCO JSON."
Layout = Annotated[
    str | None,
    typer.Option(
        help="What each level of folders is: identity, camera, track, class or other, as in "
        "camera/track. Default: what their names suggest."
    ),
]


@app.command(cls=TakesOverrides)
def search(
    paths: Annotated[
        list[Path],
        typer.Argument(metavar="[WEIGHTS] QUERIES GALLERY", help=f"{WEIGHTS_HELP} {_CROPS_HELP}"),
    ],
    top: Annotated[int, typer.Option(min=1, help="Matches per query.")] = 10,
    min_similarity: Annotated[
        float, typer.Option(min=-1, max=1, help="Leave out the matches below this cosine.")
    ] = -1.0,
    tracklets: Annotated[
        bool, typer.Option("--tracklets", help="Compare whole tracklets, not single crops.")
    ] = False,
    layout: Layout = None,
    out: Out = Path("work_dirs/search"),
    config: ForeignConfig = None,
    overrides: Overrides = None,
    device: Device = None,
    precision: Precision = "auto",
    as_json: Json = False,
) -> None:
    """Find each query's best matches in a gallery.

    It writes a CSV file, a page, and the gallery's features for reuse.

    An untrained backbone is whitened on the gallery.

    Example: mmext search work_dirs/run queries gallery
    """
    weights, queries, gallery = split_paths(paths, "QUERIES", "GALLERY")
    with reporting(as_json) as result:
        inferencer = open_reid(model_arguments(weights, config, device, overrides, precision))
        from mmext_spcl.apis.results import write_rankings

        options = (layout, min_similarity, tracklets)
        result |= write_rankings(inferencer, queries, gallery, top, out, *options)


@app.command(cls=TakesOverrides)
def cluster(
    paths: Annotated[
        list[Path], typer.Argument(metavar="[WEIGHTS] CROPS", help=f"{WEIGHTS_HELP} {_CROPS_HELP}")
    ],
    eps: Annotated[
        list[float] | None,
        typer.Option(help="Default: the run's, or else from the data. Repeat it to only compare."),
    ] = None,
    k1: Annotated[
        int | None, typer.Option(min=1, help="Neighbours. Default: as for --eps.")
    ] = None,
    tracklets: Annotated[
        bool | None,
        typer.Option(
            help="Link whole tracklets. Default: if the data has any.", show_default=False
        ),
    ] = None,
    layout: Layout = None,
    out: Out = Path("work_dirs/cluster"),
    config: ForeignConfig = None,
    overrides: Overrides = None,
    device: Device = None,
    precision: Precision = "auto",
    as_json: Json = False,
) -> None:
    """Group crops or tracklets into identities.

    It writes a CSV file, a page and, for boxes, MOT text.

    An untrained backbone is whitened on the crops.

    Example: mmext cluster work_dirs/run crops --eps 0.4 --eps 0.5 --eps 0.6
    """
    weights, crops = split_paths(paths, "CROPS")
    with reporting(as_json) as result:
        inferencer = open_reid(model_arguments(weights, config, device, overrides, precision))
        from mmext_spcl.apis.results import write_groups

        result |= write_groups(inferencer, crops, eps, k1, out, layout, tracklets)


def split_paths(paths: list[Path], *inputs: str) -> list[Any]:
    """Return the weights, or None, and then the existing paths that ``inputs`` name."""
    usage = f"Give [WEIGHTS] {' '.join(inputs)}"
    if len(paths) - len(inputs) not in (0, 1):
        raise ValueError(f"{usage}, each as one path; got {len(paths)}.")
    for path in paths[-len(inputs) :]:
        check_exists(path)
        if path.suffix in (".pth", ".safetensors") or (path / "last_checkpoint").is_file():
            raise ValueError(f"{usage}: {path} holds weights, not images.")
    return [None, *paths][-len(inputs) - 1 :]
