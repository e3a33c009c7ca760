"""``mmext segment``."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib import colormaps
from PIL import Image

from mmext.data.images import read_image
from mmext.inference import list_pictures
from mmext.io.results import new_results, output_names
from mmext_svf.apis import FewShotInferencer
from mmext_svf.core.pictures import overlay

_PALETTE = np.vstack([[0, 0, 0], colormaps["tab10"](np.arange(255) % 10, bytes=True)[:, :3]])


def segment(
    model: Sequence[Any],
    queries: Path,
    supports: Mapping[str, Sequence[tuple[Path, Path]]],
    out: Path,
) -> dict[str, Any]:
    """Write ``masks`` as palette PNGs, ``overlays``, and ``classes.txt`` for the values from 1."""
    paths = list_pictures(queries)
    label_maps = FewShotInferencer(*model)(paths, supports)
    given = [path for examples in supports.values() for pair in examples for path in pair]
    found = np.zeros(len(supports) + 1, int)
    with new_results(out, "segment", [queries, *given]) as stage:
        (stage / "classes.txt").write_text("".join(f"{name}\n" for name in supports), "utf-8")
        for path, name, labels in zip(paths, output_names(paths, queries), label_maps, strict=True):
            _save(stage, name, read_image(path)[..., ::-1], labels)
            found[np.unique(labels)] += 1
    classes = [
        dict(value=i, name=name, pictures=int(found[i])) for i, name in enumerate(supports, 1)
    ]
    return dict(
        pictures=len(paths), classes=classes, masks=out / "masks", overlays=out / "overlays"
    )


def _save(folder: Path, name: str, picture: np.ndarray, labels: np.ndarray) -> None:
    for label in np.unique(labels[labels > 0]):
        picture = overlay(picture, labels == label, _PALETTE[label])
    mask = Image.fromarray(labels)
    mask.putpalette(_PALETTE.ravel().tolist())
    for image, target in (
        (mask, f"masks/{name}.png"),
        (Image.fromarray(picture), f"overlays/{name}.jpg"),
    ):
        (folder / target).parent.mkdir(parents=True, exist_ok=True)
        image.save(folder / target)
