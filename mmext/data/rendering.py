"""One rendering for all the images of a run, which its checkpoints keep."""

import logging
from collections.abc import Mapping
from dataclasses import asdict, dataclass, fields
from typing import Any

from mmext.data.images import Rendering
from mmext.data.reader import measured
from mmext.data.value_ranges import FULL, ValueRange
from mmext.io.checkpoints import meta_of
from mmext.io.record import RENDERING_KEY
from mmext.messages import check_version

FORMAT_VERSION = 1
OPTIONS = tuple(field.name for field in fields(Rendering))

_RELEASED = Rendering(FULL, ignore_alpha=True, first_frame=True)


@dataclass
class RunRendering:
    """
    Attributes:
        given: What the options say.
        trained: The range that was measured on the first data set with 16-bit images.
    """

    given: Rendering
    trained: ValueRange | None = None

    @classmethod
    def of(cls, options: Mapping[str, Any], checkpoint: Any = None) -> "RunRendering":
        """Take what ``options`` leave open from the checkpoint, if it records a rendering."""
        stored = meta_of(checkpoint).get(RENDERING_KEY, {})
        check_version(stored.get("version", FORMAT_VERSION), FORMAT_VERSION, "The checkpoint")
        chosen = {**stored, **{key: options[key] for key in OPTIONS if key in options}}
        given = Rendering(**{key: chosen[key] for key in OPTIONS if key in chosen})
        trained = None if "value_range" in options else stored.get("trained")
        return cls(given, Rendering(trained).value_range)

    @classmethod
    def continuing(cls, options: Mapping[str, Any], checkpoint: Any) -> "RunRendering":
        """As ``of``, but a run of the first release goes on reading as that did."""
        meta = meta_of(checkpoint)
        if RENDERING_KEY not in meta and {"cfg", "inference"} & meta.keys():
            checkpoint = dict(meta=cls(_RELEASED).meta())
        return cls.of(options, checkpoint)

    def start_anew(self, options: Mapping[str, Any]) -> None:
        """Forget the checkpoint: a new run takes only its weights."""
        self.given, self.trained = self.of(options).given, None

    def meta(self) -> dict[str, Any]:
        return {
            RENDERING_KEY: dict(asdict(self.given), trained=self.trained, version=FORMAT_VERSION)
        }

    def share(self, loader: Any) -> Any:
        """Return a dataloader config whose data set ``build_dataset`` will pass to ``fit``."""
        return _SharingLoader(loader, self) if isinstance(loader, dict) else loader

    def fit(self, dataset: Any) -> Rendering:
        """Return the rendering for a data set, measuring on it what is still open."""
        rendering = self.given
        if not rendering.value_range:
            rendering = measured(self.given, image_files(dataset), self.trained)
            if rendering.value_range != self.trained:
                logging.getLogger(__name__).info(
                    "16-bit images have value_range=%s", rendering.value_range
                )
            self.trained = rendering.value_range
        return rendering


class _SharingLoader(dict[str, Any]):
    """Carries the rendering beside its keys, all of which mmengine would give to the loader."""

    def __init__(self, loader: dict[str, Any], rendering: RunRendering) -> None:
        super().__init__(loader)
        self.rendering = rendering


def image_files(dataset: Any) -> list[str]:
    """A data set that is not mmengine's lists them as ``pictures``."""
    if (listed := getattr(dataset, "pictures", None)) is not None:
        return listed
    rows = range(len(dataset) if hasattr(dataset, "get_data_info") else 0)
    return [path for row in rows if (path := dataset.get_data_info(row).get("img_path"))]
