"""Telling files apart by their content, whatever they are called."""

import hashlib
import json
import os
import uuid
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from tqdm import tqdm

_CACHE_VERSION = 1
_CACHED_FROM = 1000  # files
_FILES_PER_TASK = 64


def file_digests(paths: Sequence[str | Path]) -> list[str]:
    """Return a hexadecimal digest of each file's bytes.

    Those of a large set are kept in the user's cache, so later calls read only the changed files.
    """
    files = [os.path.abspath(path) for path in paths]
    if len(files) < _CACHED_FROM:
        return _read(files)
    folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "mmext")
    cache = folder / f"digests-v{_CACHE_VERSION}-{_hash(os.path.commonpath(files))}.json"
    known: dict[str, str] = {}
    with suppress(OSError, ValueError):
        known = json.loads(cache.read_text())
    stamps = list(map(_stamp, files))
    new = {stamp: file for stamp, file in zip(stamps, files, strict=True) if stamp not in known}
    if new:
        known.update(zip(new, _read(list(new.values())), strict=True))
        partial = folder / f".{uuid.uuid4().hex}.partial"  # every process of a run gets here
        with suppress(OSError):  # a read-only home only costs time
            folder.mkdir(parents=True, exist_ok=True)
            partial.write_text(json.dumps(known))
            partial.replace(cache)
    return [known[stamp] for stamp in stamps]


def _stamp(file: str) -> str:
    # Copying tools restore the modification time, but cannot set the change time.
    stat = os.stat(file)
    return _hash(f"{file} {stat.st_ino} {stat.st_size} {stat.st_mtime_ns} {stat.st_ctime_ns}")


def _hash(text: str) -> str:
    return hashlib.sha256(os.fsencode(text)).hexdigest()[:32]


def _read(files: list[str]) -> list[str]:
    tasks = [files[i : i + _FILES_PER_TASK] for i in range(0, len(files), _FILES_PER_TASK)]
    with ThreadPoolExecutor(min(os.cpu_count() or 1, 8)) as pool:
        done = pool.map(lambda task: list(map(_digest, task)), tasks)
        digests = (digest for task in done for digest in task)
        return list(tqdm(digests, "Comparing images", len(files), delay=5, leave=False))


def _digest(file: str) -> str:
    digest = hashlib.sha256()
    with open(file, "rb") as stream:
        while block := stream.read(2**20):
            digest.update(block)
    return digest.hexdigest()[:32]
