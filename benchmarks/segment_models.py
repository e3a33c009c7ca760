"""The models that the segmentation benchmarks compare. What their networks compute is kept."""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

from mmext_svf.apis import FewShotInferencer
from mmext_svf.core.features import Encoder

RIDGE = {"model.decode_head.share": 0.55}
"""Any option of the ridge head, here at its default, selects that head on a padded square."""


def kept(folder: Path | None, function: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """Keep on disk, in half precision, the tensors that a function makes of an array."""
    if folder is None:
        return function

    def remembering(array: Any) -> Any:
        pixels = np.ascontiguousarray(array)
        path = folder / f"{hashlib.sha1(pixels.tobytes()).hexdigest()}-{pixels.shape[-2]}.pt"
        if not path.is_file():
            folder.mkdir(parents=True, exist_ok=True)
            torch.save(tree_map_only(Tensor, Tensor.half, function(array)), path)
        return tree_map_only(Tensor, Tensor.float, torch.load(path, weights_only=True))

    return remembering


@dataclass(frozen=True)
class KeptEncoder(Encoder):
    folder: Path | None = None

    def each(self, images: Sequence[np.ndarray]) -> list[Tensor]:
        encode = Encoder(self.backbone, self.normalise, self.size)
        return list(map(kept(self.folder and self.folder / str(self.size), encode), images))


def ridge(cache: Path | None) -> Any:
    """Return the predictor of the ridge head."""
    predictor = FewShotInferencer(device="cpu", overrides=RIDGE).predictor
    vit = predictor.model.backbone
    encode = vit.encode
    each = kept(cache and cache / "ridge", lambda image: encode(image, [-1])[0][1])
    vit.encode = lambda images, _: [(None, torch.cat([each(image[None]) for image in images]))]
    return predictor


def matcher(cache: Path | None, **options: Any) -> Any:
    """Return the predictor of ``FewShotInferencer(**options)``."""
    predictor = FewShotInferencer(device="cpu", **options).predictor
    encoder = predictor.encoder
    if options.get("refine"):
        sam = predictor.refine
        sam.embed = kept(cache and cache / f"sam-{sam.side}", sam.embed)
    folder = cache and cache / encoder.backbone.name
    return replace(predictor, encoder=KeptEncoder(**vars(encoder), folder=folder))
