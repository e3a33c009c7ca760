"""Reading many files: in threads, and with the results kept in the user's cache."""

import hashlib
import os
import uuid
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from mmext.io.writing import written_whole
from mmext.progress import with_progress

Item = TypeVar("Item")
Result = TypeVar("Result")


def in_threads(
    function: Callable[[Item], Result], items: Sequence[Item], title: str, most: int = 8
) -> Iterator[Result]:
    """``map`` in at most ``most`` threads, with a progress bar once it takes long."""
    with ThreadPoolExecutor(min(os.cpu_count() or 1, most)) as pool:
        results = pool.map(function, items)
        yield from with_progress(results, title, len(items))


def cache_file(name: str) -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "mmext", name)


def store(cache: Path, content: bytes) -> None:
    own = cache.with_name(uuid.uuid4().hex)  # every process of a run gets here
    with suppress(OSError):  # a read-only home only costs time
        cache.parent.mkdir(parents=True, exist_ok=True)
        with written_whole(own) as partial:
            partial.write_bytes(content)
        own.replace(cache)


def stamp(file: str) -> str:
    """Return a key that changes with the file. Copying tools can restore all but its ctime."""
    stat = os.stat(file)
    return key_of(f"{file} {stat.st_ino} {stat.st_size} {stat.st_mtime_ns} {stat.st_ctime_ns}")


def key_of(text: str) -> str:
    return hashlib.sha256(os.fsencode(text)).hexdigest()[:32]
