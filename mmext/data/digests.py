"""Telling files apart by their content, whatever they are called."""

import hashlib
import json
import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from mmext.data import bulk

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
    place = bulk.key_of(os.path.commonpath(files))
    cache = bulk.cache_file(f"digests-v{_CACHE_VERSION}-{place}.json")
    known: dict[str, str] = {}
    with suppress(OSError, ValueError):
        known = json.loads(cache.read_text())
    stamps = list(map(bulk.stamp, files))
    new = {stamp: file for stamp, file in zip(stamps, files, strict=True) if stamp not in known}
    if new:
        known.update(zip(new, _read(list(new.values())), strict=True))
        bulk.store(cache, json.dumps(known).encode())
    return [known[stamp] for stamp in stamps]


def _read(files: list[str]) -> list[str]:
    tasks = [files[i : i + _FILES_PER_TASK] for i in range(0, len(files), _FILES_PER_TASK)]
    done = bulk.in_threads(lambda task: list(map(_digest, task)), tasks, "Comparing images")
    return [digest for task in done for digest in task]


def _digest(file: str) -> str:
    digest = hashlib.sha256()
    with open(file, "rb") as stream:
        while block := stream.read(2**20):
            digest.update(block)
    return digest.hexdigest()[:32]
