"""Planning batches from the images' headers, so that memory is bounded before any is decoded."""

import math
from collections.abc import Generator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, field
from itertools import chain

from PIL import Image

from mmext.cores import in_order
from mmext.data.images import Source, is_path, open_image

BATCH_PIXELS = 32_000_000
_HEADERS_AT_ONCE = 32


@dataclass
class Batch:
    """Consecutive items.

    Attributes:
        runs: Their positions. Those in one list share a source, as the boxes in a frame do.
        pixels: Of those sources together.
    """

    runs: list[list[int]] = field(default_factory=list)
    pixels: int = 0
    size: int = 0


def plan_batches(sources: Sequence[Source], batch_size: int) -> Generator[Batch, None, None]:
    """Yield batches of at most ``batch_size`` items, and of ``BATCH_PIXELS`` or else one source.

    They depend on nothing else, so results do not vary with the number of cores or devices.
    """

    def measure(start: int) -> list[int | None]:
        positions = range(start, min(start + _HEADERS_AT_ONCE, len(sources)))
        return [
            None if i and _is_same(sources[i - 1], sources[i]) else _pixels(sources[i])
            for i in positions
        ]

    batch, pixels = Batch(), 0
    with closing(in_order(measure, range(0, len(sources), _HEADERS_AT_ONCE))) as measured:
        for position, new in enumerate(chain.from_iterable(measured)):
            pixels = pixels if new is None else new
            if batch.size == batch_size or (
                new and batch.size and batch.pixels + new > BATCH_PIXELS
            ):
                yield batch
                batch = Batch()
            if new is not None or not batch.size:
                batch.runs.append([])
                batch.pixels += pixels
            batch.runs[-1].append(position)
            batch.size += 1
    if batch.size:
        yield batch


def _is_same(first: Source, second: Source) -> bool:
    return is_path(first) and is_path(second) and first == second


def _pixels(source: Source) -> int:
    if isinstance(source, Image.Image):
        return source.width * source.height
    if not is_path(source):
        return math.prod(sorted(getattr(source, "shape", ()))[-2:])
    with suppress(ValueError), open_image(source) as image:  # it is named when it is read
        return image.width * image.height
    return 0
