"""The files that ``mmext reconstruct`` writes."""

from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from mmext.cores import in_order
from mmext.data.results import new_results, output_names
from mmext.inference import list_pictures
from mmext_mrmae.apis.inferencers import ReconstructionInferencer


def write_drawings(inferencer: ReconstructionInferencer, images: Path, out: Path) -> dict[str, Any]:
    paths = list_pictures(images)
    with new_results(out, "reconstruct", [images]) as stage:
        reader = inferencer.reader(paths, skips=True)
        drawings = zip(output_names(paths, images), inferencer(paths, reader=reader), strict=True)
        list(in_order(lambda pair: _save(stage / f"{pair[0]}.png", pair[1]), drawings))
        count = len(reader.kept(paths))
    return dict(pictures=count, folder=out, unreadable=reader.unreadable())


def _save(path: Path, drawing: np.ndarray | None) -> None:
    if drawing is not None:
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(drawing).save(path, compress_level=1)  # the default outlasts the model
