"""The files that ``mmext reconstruct`` writes."""

from pathlib import Path
from typing import Any

from PIL import Image

from mmext.data.results import new_results, output_names
from mmext.inference import list_pictures
from mmext_mrmae.apis.inferencers import ReconstructionInferencer


def write_drawings(
    inferencer: ReconstructionInferencer, pictures: Path, out: Path
) -> dict[str, Any]:
    paths = list_pictures(pictures)
    with new_results(out, "reconstruct", [pictures]) as stage:
        reader = inferencer.reader(paths, skips=True)
        drawings = inferencer(paths, reader=reader)
        for name, drawing in zip(output_names(paths, pictures), drawings, strict=True):
            if drawing is not None:
                (stage / name).parent.mkdir(parents=True, exist_ok=True)
                Image.fromarray(drawing).save(stage / f"{name}.png")
        count = len(reader.kept(paths))
    return dict(pictures=count, folder=out, unreadable=reader.unreadable())
