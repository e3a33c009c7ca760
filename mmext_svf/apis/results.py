"""The files that ``mmext segment`` writes."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from mmext.data.results import new_results, output_names
from mmext.inference import list_pictures
from mmext_svf.apis.inferencer import FewShotInferencer, support_images
from mmext_svf.core.pictures import overlay

# matplotlib's tab10
_COLOURS = bytes.fromhex("1f77b4 ff7f0e 2ca02c d62728 9467bd 8c564b e377c2 7f7f7f bcbd22 17becf")
_PALETTE = np.frombuffer(bytes(3) + 26 * _COLOURS, np.uint8).reshape(-1, 3)[:256]
_BAND = 2**20  # pixels that are tinted at once
_JPEG_SIDE = 65_500


def write_label_maps(
    inferencer: FewShotInferencer,
    queries: Path,
    supports: Mapping[str, Sequence[tuple[Path, Path]]],
    out: Path,
) -> dict[str, Any]:
    """Write ``masks`` as palette PNGs, ``overlays``, and ``classes.txt`` for the values from 1."""
    paths = list_pictures(queries)
    reader = inferencer.reader([*paths, *support_images(supports)], skips=True)
    label_maps = inferencer(paths, supports, reader)
    given = [path for examples in supports.values() for pair in examples for path in pair]
    found = np.zeros(256, int)
    with new_results(out, "segment", [queries, *given]) as stage:
        (stage / "classes.txt").write_text("".join(f"{name}\n" for name in supports), "utf-8")
        for path, name, labels in zip(paths, output_names(paths, queries), label_maps, strict=True):
            if labels is not None:
                mask = Image.fromarray(labels)
                mask.putpalette(_PALETTE.ravel().tolist())
                found += np.array(mask.histogram()) > 0
                _save(mask, stage / "masks" / f"{name}.png")
                _save(_tinted(reader.read(path), labels), stage / "overlays" / f"{name}.jpg")
        count = len(reader.kept(paths))
    classes = [
        dict(value=i, name=name, pictures=int(found[i])) for i, name in enumerate(supports, 1)
    ]
    return dict(
        pictures=count,
        classes=classes,
        masks=out / "masks",
        overlays=out / "overlays",
        unreadable=reader.unreadable(),
    )


def _tinted(image: np.ndarray, labels: np.ndarray) -> Image.Image:
    """Tint a BGR image, overwriting it. One too long for a JPEG keeps every so many pixels."""
    step = -(-max(labels.shape) // _JPEG_SIDE)
    image, labels = image[::step, ::step], labels[::step, ::step]
    rows = _BAND // labels.shape[1]
    for top in range(0, len(labels), rows):
        band, classes = image[top : top + rows], labels[top : top + rows]
        band[:] = overlay(band[..., ::-1], classes > 0, _PALETTE[classes])
    return Image.fromarray(image)


def _save(image: Image.Image, path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    image.save(path)
