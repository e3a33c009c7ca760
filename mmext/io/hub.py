"""Pre-trained weights by name, URL or path."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path, PurePosixPath
from urllib.parse import urlparse

import timm
import torch
from torch import Tensor

from mmext.io.weights import read_weights


def pretrained_weights(name: str, pretrained: bool | str) -> dict[str, Tensor]:
    """Download the timm model ``name`` if ``pretrained`` is True, or else read that path or URL."""
    if pretrained is not True:
        return read_weights(local_copy(str(pretrained)))
    with downloading(name, "the backbone's pretrained"):
        return timm.create_model(name, pretrained=True).state_dict()


def local_copy(source: str) -> str:
    """Return a path as it is, and for a URL the file in torch's cache, downloaded if need be."""
    if "://" not in source:
        return source
    digest, name = hashlib.sha256(source.encode()), PurePosixPath(urlparse(source).path).name
    path = Path(torch.hub.get_dir(), "checkpoints", f"{digest.hexdigest()[:8]}-{name}")
    if not path.is_file():
        path.parent.mkdir(parents=True, exist_ok=True)
        with downloading(source, "the option that holds this URL"):
            torch.hub.download_url_to_file(source, str(path))
    return str(path)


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
