"""``mmext embed``, ``mmext reconstruct`` and ``mmext export``."""

from collections.abc import Sequence
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from mmext.engine.inference_settings import inference_settings
from mmext.inference import check_kind, list_pictures
from mmext.io.checkpoints import read_checkpoint, trusting
from mmext.io.results import FORMAT_VERSION, new_results, output_names

_INFERENCERS = {
    "FewShotSegmentor": ("mmext_svf", "FewShotInferencer"),
    "ImageClassifier": ("mmext_mrmae", "FeatureInferencer"),
    "MRMAE": ("mmext_mrmae", "FeatureInferencer"),
    "SpCL": ("mmext_spcl", "ReIDInferencer"),
}


def _inferencer(model: Sequence[Any], kinds: Sequence[str]) -> Any:
    weights, config, _, overrides = model
    with trusting(bool(overrides.get("trust_checkpoint"))):
        checkpoint = read_checkpoint(weights)
    kind = inference_settings(checkpoint, config, overrides)["model"]["type"]
    check_kind(kind, kinds, weights)
    package, name = _INFERENCERS[kind]
    return getattr(import_module(f"{package}.apis"), name)(*model)


def embed(model: Sequence[Any], pictures: Path, out: Path) -> dict[str, Any]:
    inferencer = _inferencer(model, ("MRMAE", "ImageClassifier", "SpCL"))
    paths = list_pictures(pictures)
    with new_results(out, "embed", [pictures]) as stage:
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


def reconstruct(model: Sequence[Any], pictures: Path, out: Path) -> dict[str, Any]:
    from mmext_mrmae.apis import ReconstructionInferencer

    inferencer, paths = ReconstructionInferencer(*model), list_pictures(pictures)
    with new_results(out, "reconstruct", [pictures]) as stage:
        reader = inferencer.reader(paths, skips=True)
        drawings = inferencer(paths, reader=reader)
        for name, drawing in zip(output_names(paths, pictures), drawings, strict=True):
            if drawing is not None:
                (stage / name).parent.mkdir(parents=True, exist_ok=True)
                Image.fromarray(drawing).save(stage / f"{name}.png")
        count = len(reader.kept(paths))
    return dict(pictures=count, folder=out, unreadable=reader.unreadable())


def export(model: Sequence[Any], target: Path, shots: int | None) -> dict[str, Any]:
    kinds = ("FewShotSegmentor",) if shots else ("ImageClassifier", "SpCL", "FewShotSegmentor")
    difference = _inferencer(model, kinds).export(target, *([shots] if shots else []))
    return {"wrote": target, "largest_difference": float(f"{difference:.2g}")}
