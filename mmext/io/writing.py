"""Writing so that neither a kill nor a second job destroys a result."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout


@contextmanager
def written_whole(path: Path) -> Iterator[Path]:
    """Yield a file to write, which becomes ``path`` only once all of it is on the disk."""
    partial = path.with_name(f".{path.name}.partial")
    try:
        yield partial
        with partial.open("rb+") as file:
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        raise OSError(error.errno, f"Cannot write {path}: {error.strerror}") from None
    finally:
        partial.unlink(missing_ok=True)


@contextmanager
def locked(folder: str | os.PathLike[str]) -> Iterator[None]:
    """Create ``folder`` and keep other jobs from writing there. One thread may nest this.

    The operating system holds the lock, so it ends with its process, however that ends.

    Raises:
        FileExistsError: At once, if another job has the folder.
    """
    Path(folder).mkdir(parents=True, exist_ok=True)
    with _holding(Path(folder).resolve() / ".mmext.lock", folder):
        yield


def check_absent(path: Path) -> None:
    if path.exists():
        raise FileExistsError(f"{path} exists. Delete it or choose another name.")


@contextmanager
def new_file(path: Path) -> Iterator[Path]:
    """``written_whole`` for a file that must not exist, even if two jobs set out to write it."""
    path.parent.mkdir(parents=True, exist_ok=True)
    lock = path.resolve().with_name(f".{path.name}.lock")
    with _holding(lock, path):
        try:
            check_absent(path)
            with written_whole(path) as partial:
                yield partial
        finally:
            lock.unlink(missing_ok=True)


@contextmanager
def _holding(lock_file: Path, guarded: object) -> Iterator[None]:
    try:
        held = FileLock(lock_file, is_singleton=True).acquire(blocking=False)
    except Timeout:
        raise FileExistsError(
            f"Another job is writing to {guarded}. Wait for it, or give this one a place of its "
            "own with --work-dir or --out."
        ) from None
    with held:
        yield
