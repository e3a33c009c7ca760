"""The progress bar of a loop that is often too short to need one."""

from collections.abc import Iterable
from typing import TypeVar

from tqdm import tqdm

T = TypeVar("T")


def with_progress(
    steps: Iterable[T], title: str, total: int | None = None, delay: float = 5
) -> Iterable[T]:
    """Show a bar once the steps have taken ``delay`` seconds, but only on a terminal."""
    return tqdm(steps, title, total, delay=delay, leave=False, disable=None)
