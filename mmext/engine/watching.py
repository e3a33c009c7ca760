"""Hooks that watch a run but are no part of its config, such as a command's progress bar."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from mmengine.hooks import Hook

_MAKERS: ContextVar[tuple[Callable[[], Hook], ...]] = ContextVar("watchers", default=())


@contextmanager
def watched_by(*makers: Callable[[], Hook]) -> Iterator[None]:
    """Give each ``MMExtRunner`` that is built in this context a hook from each of ``makers``."""
    token = _MAKERS.set((*_MAKERS.get(), *makers))
    try:
        yield
    finally:
        _MAKERS.reset(token)


def watchers() -> list[Hook]:
    return [make() for make in _MAKERS.get()]
