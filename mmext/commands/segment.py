"""``mmext segment``."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib import colormaps
from PIL import Image

from mmext.images import read_image
from mmext.inference import list_pictures
from mmext.results import emptied, output_names, results_folder
from mmext_svf.apis import FewShotInferencer
from mmext_svf.core.pictures import overlay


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
    out = results_folder(out, "segment", [queries, *given])
    masks, overlays = emptied(out / "masks"), emptied(out / "overlays")
    (out / "classes.txt").write_text("".join(f"{name}\n" for name in supports), "utf-8")
    palette = np.vstack([[0, 0, 0], colormaps["tab10"](np.arange(255) % 10, bytes=True)[:, :3]])
    found = np.zeros(len(supports) + 1, int)
    for path, name, labels in zip(paths, output_names(paths, queries), label_maps, strict=True):
        picture = read_image(path)[..., ::-1]
        for label in np.unique(labels[labels > 0]):
            picture = overlay(picture, labels == label, palette[label])
            found[label] += 1
        mask = Image.fromarray(labels)
        mask.putpalette(palette.ravel().tolist())
        for image, target in (
            (mask, masks / f"{name}.png"),
            (Image.fromarray(picture), overlays / f"{name}.jpg"),
        ):
            target.parent.mkdir(parents=True, exist_ok=True)
            image.save(target)
    classes = [
        dict(value=i, name=name, pictures=int(found[i])) for i, name in enumerate(supports, 1)
    ]
    return {"pictures": len(paths), "classes": classes, "masks": masks, "overlays": overlays}
