"""Decoding, computing and finishing at the same time, with the results in order.

The caller's thread starts all work, and no worker waits for it. So an iterator that is dropped or
interrupted leaves nothing stuck.
"""

import threading
from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import Executor, Future
from contextlib import ExitStack, closing, nullcontext
from dataclasses import dataclass
from functools import cache, partial
from itertools import cycle
from typing import Any

import numpy as np
import torch
from PIL import Image
from tqdm import tqdm

from mmext.cores import thread_pool, usable_cores
from mmext.data.images import MAX_PIXELS, Source, is_path
from mmext.data.reader import Reader
from mmext.inference.batching import BATCH_PIXELS, Batch, plan_batches
from mmext.inference.devices import Replica, made_current

_PIXELS_PER_CORE = 16_000_000
_OPEN_IMAGES = threading.Lock()  # a caller's PIL images decode on first use, and may share a file


@dataclass(frozen=True)
class _Failure:
    """An item's error, which is raised or skipped when its turn comes."""

    error: Exception
    in_reading: bool

    def repeat(self, item: Any = None) -> Any:
        raise self.error


Outcomes = dict[int, Any]
"""By position: a ``_Failure``, or the item's latest value."""


def with_gaps(
    results: Generator[tuple[int, Any], None, None], count: int
) -> Generator[Any, None, None]:
    """Yield a stream's result for each of ``count`` positions, or None where it was skipped."""
    done = 0
    with closing(results):
        for position, result in results:
            yield from [None] * (position - done)
            yield result
            done = position + 1
    yield from [None] * (count - done)


@dataclass(frozen=True)
class Stream:
    """The work on some items. See ``Inferencer.stream`` for the attributes."""

    items: Sequence[Any]
    sources: Sequence[Source]
    reader: Reader
    read: Callable[[Any], np.ndarray] | None
    prepare: Callable[[np.ndarray], Any]
    compute: Callable[[Replica, list[Any]], Sequence[Any]]
    finish: Callable[[int, Any], Any] | None

    def run(
        self, replicas: Sequence[Replica], batch_size: int
    ) -> Generator[tuple[int, Any], None, None]:
        """Yield each position and its result. The replicas take the batches in turn."""
        cores = usable_cores()
        most_batches = 2 + max(2 * len(replicas), cores // batch_size)
        most_pixels = min(max(_PIXELS_PER_CORE * cores, 2 * BATCH_PIXELS), MAX_PIXELS)
        with ExitStack() as stack:
            progress = tqdm(total=len(self.items), unit="image", delay=2, leave=False, disable=None)
            stack.enter_context(progress)
            pool = stack.enter_context(thread_pool(cores))
            # One device works in the caller's thread, where Ctrl-C stops it at once.
            lanes = [
                (replica, stack.enter_context(thread_pool(1)) if len(replicas) > 1 else None)
                for replica in replicas
            ]
            batches = stack.enter_context(closing(plan_batches(self.sources, batch_size)))
            started: deque[tuple[Batch, Callable[[], Outcomes]]] = deque()

            def hand_over() -> Iterator[tuple[int, Any]]:
                batch, computed = started.popleft()
                outcomes = computed()
                if self.finish and started and len(lanes) == 1:
                    started[0][1]()  # compute the next batch while the pool finishes this one
                yield from self._results(outcomes)
                progress.update(batch.size)

            for batch, (replica, lane) in zip(batches, cycle(lanes)):
                while started and (
                    len(started) >= most_batches
                    or batch.pixels + sum(other.pixels for other, _ in started) > most_pixels
                ):
                    yield from hand_over()
                started.append((batch, self._start(batch, replica, lane, pool)))
            while started:
                yield from hand_over()

    def _start(
        self, batch: Batch, replica: Replica, lane: Executor | None, pool: Executor
    ) -> Callable[[], Outcomes]:
        decoding = [pool.submit(self._decode, run) for run in batch.runs]
        work = partial(self._compute, replica, decoding, pool)
        return lane.submit(work).result if lane else cache(work)

    def _decode(self, run: list[int]) -> Outcomes:
        outcomes: Outcomes = {}
        for position in run:
            image = None
            try:
                is_open = isinstance(self.sources[position], Image.Image)
                with _OPEN_IMAGES if is_open else nullcontext():
                    image = (self.read or self.reader.read)(self.items[position])
                outcomes[position] = self.prepare(image)
            except Exception as error:
                outcomes[position] = _Failure(error, in_reading=image is None)
        return outcomes

    def _compute(
        self, replica: Replica, decoding: list[Future[Outcomes]], pool: Executor
    ) -> Outcomes:
        outcomes = {position: value for run in decoding for position, value in run.result().items()}
        decoding.clear()  # or the samples would live as long as the results
        if good := [i for i, value in outcomes.items() if not isinstance(value, _Failure)]:
            with torch.no_grad(), made_current(replica.device):
                results = self.compute(replica, [outcomes[i] for i in good])
            for i, result in zip(good, results, strict=True):
                outcomes[i] = pool.submit(self.finish, i, result) if self.finish else result
        return outcomes

    def _results(self, outcomes: Outcomes) -> Iterator[tuple[int, Any]]:
        for position, value in outcomes.items():
            if not isinstance(value, _Failure):
                yield position, value.result() if self.finish else value
            elif value.in_reading and (self.read or is_path(self.items[position])):
                self.reader.attempt(self.items[position], value.repeat)
            else:
                value.repeat()
