"""A training loader whose batches are finished on the device, once that has proved right."""

import logging
import os
import shutil
import time
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from functools import cached_property
from typing import Any

import numpy as np
import torch
from mmengine.dataset import default_collate
from torch import Tensor
from torch.nn import functional as F
from torch.utils.data import DataLoader

from mmext.engine.data import RunDataset
from mmext.engine.feeds import Feed, Unfit, feed_for, require_shipped
from mmext.engine.parcels import Parcel
from mmext.messages import first_line
from mmext.seeding import Draw

Batch = dict[str, Any]
_Finished = tuple[Batch, list[Tensor]]

_CHECKED = 32
_MOST_LEVELS = 2
_SHARED_MEMORY = "/dev/shm"
_SAME_OPTIONS = (
    "batch_sampler",
    "generator",
    "multiprocessing_context",
    "num_workers",
    "persistent_workers",
    "prefetch_factor",
    "timeout",
    "worker_init_fn",
)


def fed(loader: Any, device: torch.device | str, logger: logging.Logger) -> Any:
    """Return a ``FedLoader`` for ``loader``, or ``loader`` itself, and log which and why.

    It leaves the sampler and the random generators as they are. Each process decides alone.
    """
    device = torch.empty(0, device=device).device  # with its index, which a new thread needs
    try:
        collate = getattr(loader.collate_fn, "func", loader.collate_fn)
        require_shipped(isinstance(loader.dataset, RunDataset) and collate is default_collate)
        faster = FedLoader(loader, feed_for(loader.dataset.dataset, loader, device))
        _check(faster)
    except Unfit as reason:
        level = logging.WARNING if isinstance(reason, _Faulty) else logging.INFO
        logger.log(level, f"The loader's workers prepare all images: {reason}.")
        return loader
    logger.info(faster.feed.summary)
    return faster


class FedLoader:
    """Yields the batches of ``loader`` on the device, and has its attributes.

    A thread with a stream of its own finishes the next batch during each step.

    Attributes:
        crops: See ``Feed``.
    """

    def __init__(self, loader: DataLoader, feed: Feed) -> None:
        dataset: Any = loader.dataset
        self.loader, self.feed, self.crops = loader, feed, feed.crops
        self.plans = RunDataset(feed.dataset, dataset.rendering)
        on_gpu = feed.device.type == "cuda"
        self._stream = torch.cuda.Stream(feed.device, priority=-1) if on_gpu else None
        self._ahead: list[Future[_Finished]] = []

    def __getattr__(self, name: str) -> Any:
        return getattr(self.loader, name)

    def __len__(self) -> int:
        return len(self.loader)

    def __iter__(self) -> Iterator[Batch]:
        return self.finished(iter(self._workers))

    @cached_property
    def _workers(self) -> DataLoader:
        """Built late, because the runner still changes the options when it resumes."""
        options = {name: getattr(self, name) for name in _SAME_OPTIONS}
        pins = self._stream is not None
        return DataLoader(self.plans, collate_fn=Parcel.of, pin_memory=pins, **options)

    def finished(self, parcels: Iterator[Parcel]) -> Iterator[Batch]:
        """Yield a batch for each parcel of samples from ``plans``."""
        ahead = self._ahead = []
        with ThreadPoolExecutor(1, initializer=self._enter_stream) as thread:
            # Without workers, drawing a parcel seeds the global generators: not in the thread.
            for parcel in parcels:
                ahead.append(thread.submit(self._finish, parcel))
                if len(ahead) > 1:
                    yield self._hand_over(*ahead.pop(0).result())
            if ahead:
                yield self._hand_over(*ahead.pop().result())

    def rest(self) -> None:
        """Wait for the thread, which then leaves the device alone until a batch is taken."""
        wait(self._ahead)

    def _enter_stream(self) -> None:
        if self._stream is not None:
            torch.cuda.set_device(self.feed.device)
            torch.cuda.set_stream(self._stream)

    def _finish(self, parcel: Parcel) -> _Finished:
        """Return a batch, and the tensors that own its memory."""
        parcel = parcel.to(self.feed.device)
        samples = parcel.open()
        inputs = self.feed.finish([sample["inputs"] for sample in samples])
        if self._stream is not None:
            self._stream.synchronize()
        batch = dict(inputs=inputs, data_samples=[sample["data_samples"] for sample in samples])
        return batch, [*parcel.stacks, *(inputs.values() if isinstance(inputs, dict) else [inputs])]

    def _hand_over(self, batch: Batch, tensors: list[Tensor]) -> Batch:
        """The thread must not get a batch's memory back while the step's kernels are queued."""
        for tensor in tensors if self._stream is not None else ():
            tensor.record_stream(torch.cuda.current_stream(self.feed.device))
        return batch


class _Faulty(Unfit):
    """The device should have been able to do it."""


def _check(loader: FedLoader) -> None:
    """Raise ``Unfit`` unless a batch from across the data set is the workers', and comes sooner."""
    indices = np.linspace(0, len(loader.dataset) - 1, min(len(loader.dataset), _CHECKED), dtype=int)
    draws = [Draw(index, seed, [index]) for seed, index in enumerate(indices.tolist())]
    start = time.perf_counter()
    expected = default_collate([loader.dataset[draw] for draw in draws])
    workers_time = (time.perf_counter() - start) / max(loader.num_workers, 1)
    try:
        parcel = Parcel.of([loader.plans[draw] for draw in draws])
        if loader.feed.decodes:
            _check_files(loader, (len(parcel.files) - 1) // len(draws))
        times = []
        for _ in range(3 if loader.feed.device.type == "cuda" else 1):  # the first loads kernels
            start = time.perf_counter()
            (batch,) = loader.finished(iter([parcel]))
            times.append(time.perf_counter() - start)
            _compare(batch, expected, loader.feed.decodes)
    except Unfit:
        raise
    except Exception as error:  # whatever it is, the workers have just shown that they can do it
        raise _Faulty(f"the device failed its check. {first_line(error).rstrip('.')}") from error
    if loader.feed.decodes and loader.feed.device.type == "cuda":
        _check_speed(min(times), workers_time)


def _check_speed(gpu: float, workers: float) -> None:
    """A GPU without a JPEG engine leaves most of the decoding to one core."""
    if gpu > workers:
        raise Unfit(
            f"they took {1000 * workers:.0f} ms in a trial, and the GPU {1000 * gpu:.0f} ms"
        )


def _check_files(loader: FedLoader, mean_bytes: int) -> None:
    """The files wait in shared memory, of which a container may have little."""
    if not mean_bytes:
        raise Unfit("hardly any of them are baseline colour JPEGs")
    batches = loader.num_workers * (loader.prefetch_factor or 0)
    waiting = mean_bytes * loader.batch_sampler.batch_size * batches
    needed = 2 * waiting * int(os.environ.get("LOCAL_WORLD_SIZE", 1))
    if os.path.isdir(_SHARED_MEMORY) and needed > shutil.disk_usage(_SHARED_MEMORY).total:
        raise Unfit(f"the files would need {needed / 2**20:.0f} MB in {_SHARED_MEMORY}")


def _compare(batch: Batch, expected: Batch, roughly: bool) -> None:
    same: Any = dict(rtol=0, atol=0, check_device=False)
    if roughly:
        # Decoders interpolate colour differently, which cancels out over a few pixels.
        difference = batch["inputs"].cpu().float() - expected["inputs"]
        levels = F.adaptive_avg_pool2d(difference, 14).abs().mean((1, 2, 3)).max()
        if levels > _MOST_LEVELS:
            raise ValueError(f"An image differs from the workers' by {levels:.1f} levels of 255.")
    else:
        torch.testing.assert_close(batch["inputs"], expected["inputs"], **same)
    for sample, other in zip(batch["data_samples"], expected["data_samples"], strict=True):
        fields, others = sample.cpu().to_dict(), other.to_dict()
        np.testing.assert_equal(_as_arrays(fields), _as_arrays({k: others[k] for k in fields}))


def _as_arrays(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _as_arrays(field) for key, field in value.items()}
    return value.numpy() if isinstance(value, Tensor) else value
