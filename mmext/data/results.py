"""Writing the commands' results without harm to what is already there."""

import csv
import json
import os
import re
import shutil
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from mmext.data.files import list_files
from mmext.io.writing import locked, written_whole
from mmext.messages import name_some

FORMAT_VERSION = 1
_RECORD = ".mmext.json"


@contextmanager
def new_results(
    folder: Path, command: str, inputs: Iterable[Path], cache: str = ""
) -> Iterator[Path]:
    """Yield an empty folder, whose files replace the results in ``folder`` if all goes well.

    Args:
        cache: A file in ``folder`` that the command keeps up itself.

    Raises:
        ValueError: If ``folder`` overlaps an input, or holds anything but this command's earlier
            results, as it wrote them.
    """
    own = folder.resolve()
    for path in (path.resolve() for path in inputs):
        if path.is_relative_to(own) or own.is_relative_to(path):
            raise ValueError(f"The results would mix with the input {path}. Choose another --out.")
    with locked(folder), _staged(folder, command, cache) as stage:
        yield stage


@contextmanager
def _staged(folder: Path, command: str, cache: str) -> Iterator[Path]:
    record = json.loads((folder / _RECORD).read_text()) if (folder / _RECORD).is_file() else {}
    written = record["files"] if record.get("command") == command else {}
    earlier = {name: stamp for name, stamp in _stamps(folder).items() if name != cache}
    if foreign := [name for name, stamp in earlier.items() if written.get(name) != stamp]:
        raise ValueError(
            f"{folder} holds other files than this command's, or changed ones: "
            f"{name_some(foreign, 3)}. Choose another --out."
        )
    stage = folder / ".partial"
    shutil.rmtree(stage, ignore_errors=True)
    stage.mkdir()
    try:
        yield stage
        files = _stamps(stage)
        for name in earlier:
            (folder / name).unlink()
        with written_whole(folder / _RECORD) as partial:
            partial.write_text(
                json.dumps(dict(version=FORMAT_VERSION, command=command, files=files))
            )
        for name in files:
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (stage / name).replace(folder / name)
    finally:
        shutil.rmtree(stage)


def _stamps(folder: Path) -> dict[str, list[int]]:
    stats = {name: (folder / name).stat() for name in list_files(folder)}
    return {name: [stat.st_size, stat.st_mtime_ns] for name, stat in stats.items()}


def output_names(paths: Sequence[Path], root: Path) -> list[str]:
    """Name each result like its image under ``root``. If two would clash, all keep suffixes."""
    names = [
        path.relative_to(root) if path != root else Path(path.name.lstrip(".")) for path in paths
    ]
    stems = [str(name.with_suffix("")) for name in names]
    clash = max(Counter(map(str.lower, stems)).values()) > 1
    return list(map(str, names)) if clash else stems


def relative_path(path: str | Path, folder: Path) -> Path:
    """Return the path by which a table in ``folder`` names a file."""
    path = Path(path)
    # After a link, ".." leads elsewhere than the names suggest.
    home = path.parent.resolve() if os.pardir in path.parts else path.parent.absolute()
    start, end = folder.resolve(), home / path.name
    return Path(os.path.relpath(end, start)) if start.drive == end.drive else end


def write_csv(path: Path, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Write a table that opens as it is in Python's ``csv`` and in spreadsheets.

    No text becomes a formula. A path that would start one gets ``./`` ahead, and other text an
    apostrophe. So does what follows a semicolon or a tab, at which some spreadsheets split.

    Excel reads anything but ASCII rightly only after a byte order mark, which ``csv`` takes for a
    part of the first column's name. A table that needs the mark repeats that column at its end.
    """

    def cell(value: object) -> str:
        text = "" if value is None else str(value)
        if isinstance(value, str | Path):
            guard = f"{os.curdir}/" if isinstance(value, Path) else "'"
            text = re.sub(r"^(?=\s*[=+\-@])", guard, text)
            text = re.sub(r"(?<=[;\t\r\n])(?=[ \"]*[=+\-@])", "'", text)
        return text

    table = [[cell(value) for value in row] for row in (header, *rows)]
    is_ascii = all(text.isascii() for row in table for text in row)
    encoding = "ascii" if is_ascii else "utf-8-sig"
    with path.open("w", encoding=encoding, errors="backslashreplace", newline="") as file:
        csv.writer(file).writerows(row if is_ascii else [*row, row[0]] for row in table)
