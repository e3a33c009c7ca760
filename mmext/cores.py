"""How many cores this process may use, and working on all of them in order."""

import os
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from typing import TypeVar

import joblib

Item = TypeVar("Item")
Result = TypeVar("Result")


def host_cores() -> int:
    """Return the number of cores that the process's affinity and its container allow.

    ``OMP_NUM_THREADS`` does not count, since torchrun sets it to 1. ``LOKY_MAX_CPU_COUNT`` does.
    """
    return joblib.cpu_count()


def usable_cores() -> int:
    """Return this process's share of ``host_cores``, among the ranks on its host."""
    return max(host_cores() // int(os.environ.get("LOCAL_WORLD_SIZE", 1)), 1)


@contextmanager
def thread_pool(threads: int) -> Iterator[ThreadPoolExecutor]:
    """Yield a pool. Leaving waits for the running calls and drops the others.

    No thread outlives it, so the process may fork afterwards.
    """
    pool = ThreadPoolExecutor(threads, "mmext")
    try:
        yield pool
    finally:
        pool.shutdown(cancel_futures=True)


def in_order(
    function: Callable[[Item], Result], items: Iterable[Item], threads: int | None = None
) -> Generator[Result, None, None]:
    """``map`` in threads, at most two items a thread ahead of the caller.

    Args:
        threads: Default: ``usable_cores``.
    """
    threads = threads or usable_cores()
    with thread_pool(threads) as pool:
        ahead: deque[Future[Result]] = deque()
        for item in items:
            ahead.append(pool.submit(function, item))
            if len(ahead) >= 2 * threads:
                yield ahead.popleft().result()
        while ahead:
            yield ahead.popleft().result()
