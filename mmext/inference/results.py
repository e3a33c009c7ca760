"""The file that ``mmext embed`` writes."""

from pathlib import Path
from typing import Any

import numpy as np

from mmext.data.results import FORMAT_VERSION, new_results
from mmext.inference.inputs import list_pictures


def write_features(inferencer: Any, images: Path, out: Path) -> dict[str, Any]:
    paths = list_pictures(images)
    with new_results(out, "embed", [images]) as stage:
        reader = inferencer.reader(paths, skips=True)
        features = inferencer(paths, reader=reader).numpy()
        names = list(map(str, reader.kept(paths)))
        np.savez(stage / "features.npz", version=FORMAT_VERSION, paths=names, features=features)
    return dict(
        pictures=len(names),
        width=features.shape[1],
        features=out / "features.npz",
        unreadable=reader.unreadable(),
    )
