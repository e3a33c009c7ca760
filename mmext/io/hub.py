"""Downloads, and the cache that keeps them."""

import hashlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path, PurePosixPath
from typing import TypeVar
from urllib.parse import urlparse

import torch
from filelock import FileLock

T = TypeVar("T")


class DamagedError(ValueError):
    """A file is cut off, or is not what it should be."""


def read_download(url: str, read: Callable[[Path], T]) -> T:
    """Return what ``read`` makes of the file at ``url``, which torch's cache keeps.

    A server may end a file early, or send a page in its place, with no error. So a file that
    ``read`` finds damaged leaves the cache, and one from an earlier time is fetched once more.
    ``hf://OWNER/REPOSITORY/FILE`` is a file on the Hugging Face hub, which has its own cache.
    """
    if url.startswith("hf://"):
        return read(_from_hub(url))
    digest, name = hashlib.sha256(url.encode()), PurePosixPath(urlparse(url).path).name
    path = Path(torch.hub.get_dir(), "checkpoints", f"{digest.hexdigest()[:8]}-{name}")
    with suppress(FileNotFoundError, DamagedError):
        return read(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{path}.lock"):  # the ranks of a machine ask at the same time
        with suppress(FileNotFoundError, DamagedError):
            return read(path)
        with downloading(url, "the option that holds this URL"):
            torch.hub.download_url_to_file(url, str(path))
        try:
            return read(path)
        except DamagedError:
            path.unlink()
            raise DamagedError(f"The download of {url} was cut off, or is no checkpoint.") from None


def _from_hub(url: str) -> Path:
    from huggingface_hub import hf_hub_download

    parts = url.removeprefix("hf://").split("/", 2)
    if len(parts) < 3 or not all(parts):
        raise ValueError(f"{url} names no file on the hub: write hf://OWNER/REPOSITORY/FILE.")
    with downloading(url, "the option that holds this URL"):
        return Path(hf_hub_download("/".join(parts[:2]), parts[2]))


@contextmanager
def downloading(what: str, option: str) -> Iterator[None]:
    """Turn a failed download into a message that names the ``option`` for a local file."""
    try:
        yield
    except Exception as error:
        cause: BaseException | None = error
        while cause is not None and not _is_network(cause):  # open_clip wraps the hub's errors
            cause = cause.__cause__ or cause.__context__
        if cause is None:
            raise
        raise ConnectionError(
            f"Cannot download {what}, and it is not in the cache. Fetch it on another machine, "
            f"and set {option} to the file's path."
        ) from error


def _is_network(error: BaseException) -> bool:
    return type(error).__module__.startswith(("huggingface_hub", "urllib", "http", "requests"))
