"""Reading a CSV file of crops."""

import csv
import io
import re
from difflib import get_close_matches
from pathlib import Path

from mmext.data.files import warn_skipped
from mmext_spcl.datasets.base import Crop

SPLITS = ("train", "query", "gallery", "test")
_COLUMNS = {
    "path": ("path", "file", "filename", "image", "img_path"),
    "identity": ("identity", "id", "pid"),
    "camera": ("camera", "cam", "camid", "camera_id"),
    "split": ("split",),
}


def read_table(file: Path) -> dict[str, list[Crop]]:
    """Return the crops by split, or under "" if there is no split column.

    Only ``path`` is required. Paths are relative to the file. Identities and cameras are names,
    compared as text.
    """
    parts: dict[str, dict[Path, Crop]] = {}
    lines_by_camera: dict[bool, int] = {}
    for line, row in _read_rows(file):
        place = f"{file}, line {line}"
        path = file.parent / row["path"].replace("\\", "/")
        if not path.is_file():
            raise FileNotFoundError(f"{place}: there is no file '{path}'.")
        split = row.get("split", "").lower()
        if "split" in row and split not in SPLITS:
            raise ValueError(f"{place}: split must be one of {', '.join(SPLITS)}; got '{split}'.")
        if path in parts.setdefault(split, {}):
            raise ValueError(f"{place}: {path} is listed twice.")
        # A table with empty cells is often exported with 7 as 7.0.
        identity, camera = (
            re.sub(r"^(-?\d+)\.0+$", r"\1", row.get(key, "")) for key in ("identity", "camera")
        )
        known = identity not in ("", "-1")
        parts[split][path] = Crop(str(path), identity if known else None, camera or None)
        lines_by_camera.setdefault(bool(camera), line)
    if len(lines_by_camera) == 2:
        raise ValueError(
            f"{file}, line {lines_by_camera[False]}: no camera, though others have one."
        )
    if not parts:
        raise ValueError(f"{file} lists no pictures.")
    return {split: list(crops.values()) for split, crops in parts.items()}


def _read_rows(file: Path) -> list[tuple[int, dict[str, str]]]:
    try:
        text = file.read_text("utf-8-sig")
    except UnicodeDecodeError:
        raise ValueError(f"{file} is no UTF-8 text. Save it as 'CSV UTF-8'.") from None
    for delimiter in ",;\t":
        reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
        lines = ((reader.line_num, [cell.strip() for cell in cells]) for cells in reader)
        # Whatever stands above the header, such as a title, is passed over.
        header = next((cells for _, cells in lines if "path" in map(_column, cells)), None)
        if header:
            break
    else:
        raise ValueError(f"{file} has no header with a 'path' column.")
    names = [_column(cell) for cell in header]
    if repeated := [name for name in _COLUMNS if names.count(name) > 1]:
        raise ValueError(f"{file} has several columns that could be the {repeated[0]}: {header}.")
    unknown = [cell for cell, name in zip(header, names, strict=True) if cell and not name]
    for cell in unknown:  # ignoring a misspelt camera or split would change the scores
        if close := get_close_matches(cell.lower(), set(_COLUMNS) - set(names), n=1):
            raise ValueError(f"{file}: is the column '{cell}' the {close[0]}? Rename it.")
    warn_skipped(file, unknown, "unknown columns")
    rows = []
    for line, cells in lines:
        if any(cells[len(names) :]):
            raise ValueError(f"{file}, line {line}: more cells than the header has.")
        if any(cells):
            padded = zip(names, cells + [""] * len(names), strict=False)
            rows.append((line, {name: cell for name, cell in padded if name}))
    return rows


def _column(title: str) -> str | None:
    title = title.lower().replace(" ", "_")
    return next((name for name, titles in _COLUMNS.items() if title in titles), None)
