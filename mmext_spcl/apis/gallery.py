"""A gallery's features in a file, from which later searches take what has not changed."""

import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path

import torch
from PIL import ExifTags
from torch import Tensor

from mmext.data.crops import Crop
from mmext.data.images import Rendering, is_wide, open_image
from mmext.io.checkpoints import read_checkpoint, write_export


def indexed_features(
    index: Path,
    model: str,
    crops: Sequence[Crop],
    rendering: Rendering,
    embed: Callable[[list[Crop]], Iterator[tuple[int, Tensor]]],
) -> dict[int, Tensor]:
    """Return the feature of each crop that can be read, by its position, and update ``index``.

    Args:
        model: The fingerprint of the weights and settings.
        embed: Yields positions and features, for the crops that are new or changed.
    """
    stamp_file = cache(lambda path: _stamp(Path(path), rendering))
    stamps = [stamp_file(crop.path) + (f" {crop.box}" if crop.box else "") for crop in crops]
    rows: dict[str, Tensor] = {}
    if index.is_file() and (saved := read_checkpoint(index))["meta"].get("model") == model:
        names = json.loads(saved["state_dict"]["files"].numpy().tobytes())
        rows = dict(zip(names, saved["state_dict"]["features"], strict=True))
    saved_stamps = set(rows)
    rows = {stamp: rows[stamp] for stamp in stamps if stamp in rows}
    new = [i for i, stamp in enumerate(stamps) if stamp not in rows]
    try:
        for position, feature in embed([crops[i] for i in new]):
            rows[stamps[new[position]]] = feature
    finally:  # a damaged image or an interrupt loses no finished work
        if rows and rows.keys() != saved_stamps:
            files = torch.frombuffer(bytearray(json.dumps([*rows]).encode()), dtype=torch.uint8)
            features = torch.stack([*rows.values()])
            write_export(index, dict(features=features, files=files), dict(model=model))
    return {i: rows[stamp] for i, stamp in enumerate(stamps) if stamp in rows}


def _stamp(path: Path, rendering: Rendering) -> str:
    """Describe a file, and how it is rendered if that can differ from one search to the next."""
    with suppress(OSError, ValueError):  # it is named when it is read
        stat = path.stat()
        stamp = f"{stat.st_size} {stat.st_mtime_ns} {stat.st_ctime_ns} {path.resolve()}"
        if path.suffix.lower() in (".jpg", ".jpeg"):
            return stamp
        with open_image(path) as image:
            # The first release scrambled turned TIFFs, and its galleries hold those features.
            turned = (
                image.format == "TIFF" and image.getexif().get(ExifTags.Base.Orientation, 1) > 1
            )
            varies = turned or image.has_transparency_data or is_wide(path)
        return f"{stamp} {rendering}" if varies else stamp
    return str(path)
