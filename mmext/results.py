"""Writing the commands' results without harm to what is already there."""

import csv
import json
import os
import shutil
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path

FORMAT_VERSION = 1
_MARKER = ".mmext.json"


def results_folder(folder: Path, command: str, inputs: Iterable[Path]) -> Path:
    """Return ``folder``, which must be new, empty, or hold this command's earlier results.

    Raises:
        ValueError: Also if it is, or lies in, one of the ``inputs``, or holds one.
    """
    folder = folder.expanduser()
    own = folder.resolve()
    for path in (path.expanduser().resolve() for path in inputs):
        if path.is_relative_to(own) or own.is_relative_to(path):
            raise ValueError(f"The results would mix with the input {path}. Choose another --out.")
    marker = folder / _MARKER
    ours = marker.is_file() and json.loads(marker.read_text())["command"] == command
    if not ours and folder.is_dir() and any(folder.iterdir()):
        raise ValueError(f"{folder} holds other files than this command's. Choose another --out.")
    folder.mkdir(parents=True, exist_ok=True)
    marker.write_text(json.dumps(dict(version=FORMAT_VERSION, command=command)))
    return folder


def emptied(folder: Path) -> Path:
    """Remove the earlier results in a subfolder of a ``results_folder``."""
    if folder.exists():
        shutil.rmtree(folder)
    folder.mkdir()
    return folder


def output_names(paths: Sequence[Path], root: Path) -> list[str]:
    """Name each result like its picture under ``root``. Namesakes keep their suffixes."""
    names = [path.relative_to(root) if path != root else Path(path.name) for path in paths]
    stems = Counter(str(name.with_suffix("")).lower() for name in names)
    return [
        str(name.with_suffix("") if stems[str(name.with_suffix("")).lower()] == 1 else name)
        for name in names
    ]


def write_csv(path: Path, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Write a table in which no spreadsheet takes a file's name for a formula."""

    def cell(value: object) -> object:
        risky = isinstance(value, Path) and str(value).lstrip().startswith(("=", "+", "-", "@"))
        return f"{os.curdir}{os.sep}{value}" if risky else value

    with path.open("w", encoding="utf-8-sig", errors="backslashreplace", newline="") as file:
        csv.writer(file).writerows([header, *([cell(value) for value in row] for row in rows)])
