"""Generated data and seeded random weights, for runs of the shipped configs with no download."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import open_clip
import timm
import torch
from PIL import Image

from mmext_app.demo.people import write_market_layout
from mmext_app.demo.scenes import write_masks, write_objects

_SMALL_CLIP = dict(
    embed_dim=16,
    vision_cfg=dict(image_size=64, patch_size=16, width=32, head_width=16, layers=2),
    text_cfg=dict(context_length=4, vocab_size=8, width=8, heads=1, layers=1),
)


@dataclass(frozen=True)
class Inputs:
    """Writes what it is asked for into ``folder``, once.

    Attributes:
        small: Choose sizes that a CPU gets through in seconds.
    """

    folder: Path
    small: bool

    def _written(self, name: str, write: Callable[[Path], object]) -> str:
        path = self.folder / name
        if not path.exists():
            self.folder.mkdir(parents=True, exist_ok=True)
            with torch.random.fork_rng(devices=[]):
                torch.manual_seed(0)
                write(partial := path.with_name(f"partial_{os.getpid()}"))
            partial.rename(path)
        return str(path)

    def photos(self) -> str:
        """Two classes of JPEGs with the size and the detail of ImageNet's."""
        count, distinct, size = (32, 32, (80, 60)) if self.small else (8192, 256, (500, 375))

        def write(root: Path) -> None:
            rng = np.random.default_rng(0)
            paths = [root / "train" / "ab"[i % 2] / f"{i:04}.jpg" for i in range(count)]
            for i, path in enumerate(paths):
                path.parent.mkdir(parents=True, exist_ok=True)
                if i < distinct:
                    _photo(rng, size).save(path, quality=92)
                else:
                    os.link(paths[i % distinct], path)

        return self._written("photos", write)

    def people(self, identities: int = 751) -> str:
        """A source, and a target that by default has about as many crops as Market-1501."""

        def write(root: Path) -> None:
            write_market_layout(root / "PersonX", 1, 6 if self.small else 32, views=1)
            sizes = (6, 1) if self.small else (identities, 4)
            write_market_layout(root / "Market-1501-v15.09.15", 2, *sizes)

        return self._written(f"people_{identities}", write)

    def masks(self, count: int = 720) -> str:
        train, height = (24, 40) if self.small else (count, 300)
        return self._written(f"masks_{count}", lambda root: write_masks(root, train, 24, height))

    def objects(self) -> str:
        height = 48 if self.small else 300
        return self._written("objects", lambda root: write_objects(root, 32, 2, height))

    def clip(self) -> dict[str, Any]:
        """The options of a ``ClipTeacher``."""
        sizes = _SMALL_CLIP if self.small else {}

        def write(path: Path) -> None:
            torch.save(open_clip.create_model("ViT-B-16", **sizes).visual.state_dict(), path)

        return dict(checkpoint=self._written("clip.pth", write), model_kwargs=sizes)

    def vit(self, name: str = "vit_small_patch14_reg4_dinov2.lvd142m") -> dict[str, Any]:
        """The options of a ViT backbone."""
        sizes: dict[str, Any] = dict(embed_dim=16, num_heads=2) if self.small else {}

        def write(path: Path) -> None:
            network = timm.create_model(name, num_classes=0, init_values=0.2, **sizes)
            torch.save(network.state_dict(), path)

        return dict(name=name, pretrained=self._written("vit.pth", write), **sizes)

    def resnet(self, name: str = "resnet50", **sizes: Any) -> dict[str, Any]:
        """The options of a ResNet whose BN keeps its maps in range, as a trained one's does."""

        def write(path: Path) -> None:
            network = timm.create_model(name, num_classes=0, **sizes)
            for layer in network.modules():
                if isinstance(layer, torch.nn.BatchNorm2d):
                    layer.momentum = 1.0
                    layer.weight.data.clamp_(min=0.2)  # timm starts each block's last at 0
            with torch.no_grad():
                network(torch.randn(8, 3, 64, 64))
            torch.save(network.state_dict(), path)

        return dict(name=name, pretrained=self._written(f"{name}.pth", write), **sizes)


def _photo(rng: np.random.Generator, size: tuple[int, int]) -> Image.Image:
    """Noise at several scales, which compresses as a photo does."""
    pixels = np.full((*size[::-1], 3), 128.0)
    for step, strength in ((20, 90), (5, 45), (1, 22)):
        noise = rng.integers(256, size=(size[1] // step, size[0] // step, 3), dtype=np.uint8)
        pixels += strength * (np.asarray(Image.fromarray(noise).resize(size)) / 128 - 1)
    return Image.fromarray(pixels.clip(0, 255).astype(np.uint8))
