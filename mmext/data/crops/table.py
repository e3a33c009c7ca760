"""Crops, or frames with boxes, listed in a CSV file."""

import csv
import io
import math
import os
import re
from collections import defaultdict
from collections.abc import Sequence
from difflib import get_close_matches
from functools import cache
from pathlib import Path

from mmext.data.crops.crop import UNKNOWN, Box, Crop, box_within, frame_of, frame_size, label_of
from mmext.data.crops.timing import with_frame_numbers
from mmext.data.files import warn_skipped
from mmext.data.splits import split_named
from mmext.data.text_files import read_text

SPLITS = ("train", "val", "test", "query", "gallery")

_COLUMNS = {
    "path": ("path", "file", "filename", "image", "img_path"),
    "identity": ("identity", "id", "pid"),
    "camera": ("camera", "cam", "camid", "camera_id"),
    "split": ("split",),
}
_TRACK_COLUMNS = {
    "tracklet": ("tracklet", "tracklet_id", "track", "track_id", "trackid", "tracker_id"),
    "video": ("video", "video_id", "sequence", "seq"),
    "frame": ("frame", "frame_id", "frame_idx", "frame_index", "frame_number"),
}
_LEFT, _TOP = "x|x1|xmin|left|xtl", "y|y1|ymin|top|ytl"
_BOX_FORMS = {  # corners first: a width and a height beside them are the image's
    "corners": (_LEFT, _TOP, "x2|xmax|right|xbr", "y2|ymax|bottom|ybr"),
    "centre": ("cx|xc|xcent(er|re)|cent(er|re)x", "cy|yc|ycent(er|re)|cent(er|re)y", "w", "h"),
    "size": (_LEFT, _TOP, "w", "h"),
}
_SIZE_SLACK = 2  # pixels
_ANY_SIZE = (10_000, 10_000)  # stands in for a damaged frame's


def read_table(file: Path, boxes: bool = True, legacy: bool = False) -> dict[str, list[Crop]]:
    """Return the crops by split, or under "" if there is no split column.

    Only ``path`` is required. Paths are relative to the file. Identities and cameras are names,
    compared as text. Any identity may be blank. Without that column, each tracklet is an identity.

    Args:
        boxes: Take the paths for frames, if there are box columns.
        legacy: Read as the first release did, which knew no boxes, tracklets or ``NA``.
    """
    header, lines = _read_lines(file)
    columns = _find_columns(file, header, _COLUMNS if legacy else _COLUMNS | _TRACK_COLUMNS)
    form, corners = _find_box(file, header) if boxes and not legacy else ("", [])
    others = [cell for i, cell in enumerate(header) if i not in (*columns.values(), *corners)]
    for cell in others:  # ignoring a misspelt camera or split would change the scores
        if close := get_close_matches(cell.lower(), set(_COLUMNS) - set(columns), n=1):
            raise ValueError(f"{file}: is the column '{cell}' the {close[0]}? Rename it.")
    warn_skipped(file, list(filter(None, others)), "unknown columns")

    listed: dict[int, tuple[str, Crop]] = {}
    for line, cells in lines.items():
        row = {name: cells[i] for name, i in columns.items()}
        listed[line] = _read_row(file, f"{file}, line {line}", row, bool(form), legacy)
    if not listed:
        raise ValueError(f"{file} lists no images.")
    if not form and "video" not in columns:
        _check_one_video(file, [crop for _, crop in listed.values()])
    blind = [line for line, (_, crop) in listed.items() if crop.camera is None]
    if 0 < len(blind) < len(listed):
        raise ValueError(f"{file}, line {blind[0]}: no camera, though others have one.")
    numbers = {line: [cells[i] for i in corners] for line, cells in lines.items()}
    paths = {line: crop.path for line, (_, crop) in listed.items()}
    cuts = _read_boxes(file, form, numbers, paths) if form else {}
    parts: dict[str, dict[object, Crop]] = {}
    for line, (split, whole) in listed.items():
        crop = whole._replace(box=cuts.get(line))
        if parts.setdefault(split, {}).setdefault(crop.place, crop) is not crop:
            raise ValueError(f"{file}, line {line}: {crop} is listed twice.")
    timed = with_frame_numbers if cuts else list
    return {split: timed(list(crops.values())) for split, crops in parts.items()}


def _check_one_video(file: Path, crops: Sequence[Crop]) -> None:
    """Trackers number each video's tracks afresh, so equal ids from two videos are strangers."""
    tracklets = defaultdict(list)
    for crop in crops:
        if crop.tracklet and crop.label is None:
            tracklets[crop.tracklet].append(crop)
    for members in tracklets.values():
        frames = {crop.path: crop.frame for crop in members}
        known = [frame for frame in frames.values() if frame is not None]
        folders = {os.path.dirname(path) for path in frames}
        # With a folder for each frame, a tracklet has as many folders as crops.
        if 1 < len(folders) < len(frames) or len(set(known)) < len(known):
            raise ValueError(
                f"{file}: {min(frames)} and {max(frames)} have the same tracklet, but may be from "
                "two videos. Add a video column; if there is only one video, give every row the "
                "same value."
            )


def box_columns(header: Sequence[str]) -> tuple[str, list[int]]:
    """Return the form of the box that a header describes and its four columns, or "" and none."""
    found = _box_parts(header)
    return next(((form, places) for form, places in found.items() if len(places) == 4), ("", []))


def has_boxes(file: Path) -> bool:
    """Say whether a file is a table of frames with boxes."""
    try:
        return bool(box_columns(_read_lines(file)[0])[0])
    except ValueError:
        return False


def _box_parts(header: Sequence[str]) -> dict[str, list[int]]:
    titles = [re.sub(r"[ _.<>-]|\(?px\)?$|idth$|eight$", "", cell.lower()) for cell in header]
    found: dict[str, list[int]] = {}
    for form, patterns in _BOX_FORMS.items():
        matches = (
            [i for prefix in ("(bbox|box|bb)", "") for i, title in enumerate(titles)
             if re.fullmatch(f"{prefix}({pattern})", title)]
            for pattern in patterns
        )  # fmt: skip
        found[form] = [places[0] for places in matches if places]
    return found


def _find_box(file: Path, header: Sequence[str]) -> tuple[str, list[int]]:
    form, places = box_columns(header)
    partial = any(len(places) == 3 for places in _box_parts(header).values())
    if not form and (partial or {"box", "bbox"} & {cell.lower() for cell in header}):
        raise ValueError(
            f"{file}: a box needs the four columns x, y, w, h or x1, y1, x2, y2. If the images "
            "are crops already, set the data set's boxes=False."
        )
    return form, places


def _read_row(
    file: Path, place: str, row: dict[str, str], is_frame: bool, legacy: bool
) -> tuple[str, Crop]:
    path = file.parent / row["path"].replace("\\", "/")
    if not path.is_file():
        raise FileNotFoundError(f"{place}: there is no file '{path}'.")
    split = split_named(label_of(row["split"]) or "", SPLITS) if "split" in row else ""
    if split is None:
        raise ValueError(
            f"{place}: split must be one of {', '.join(SPLITS)}; got '{row['split']}'."
        )

    def value(column: str) -> str | None:
        return label_of(row.get(column, ""), legacy)

    # Each video's tracks are numbered afresh.
    folder = os.path.dirname(row["path"].replace("\\", "/")) if is_frame else None
    camera, track, frame = value("camera"), value("tracklet"), frame_of(value("frame"))
    video = "/".join(filter(None, (camera, value("video") or folder))) or file.stem
    tracklet = track and f"{video}/{track}"
    identity = value("identity") if "identity" in row else tracklet
    crop = Crop(str(path), None if identity == UNKNOWN else identity, camera, tracklet)
    return split, crop._replace(video=video, frame=frame)


def _read_boxes(
    file: Path, form: str, cells: dict[int, list[str]], paths: dict[int, str]
) -> dict[int, Box]:
    """Return each line's box, or none if the images are those boxes, already cut out."""
    size_of = cache(frame_size)
    rows = {line: _read_corners(f"{file}, line {line}", form, row) for line, row in cells.items()}
    if all(max(right - left, bottom - top) <= 1 for left, top, right, bottom in rows.values()):
        rows = {  # shares of the frame
            line: [
                value * side
                for value, side in zip(row, 2 * (size_of(paths[line]) or _ANY_SIZE), strict=True)
            ]
            for line, row in rows.items()
        }

    def is_cut(line: int) -> bool:
        (left, top, right, bottom), (width, height) = rows[line], size_of(paths[line]) or _ANY_SIZE
        return max(abs(right - left - width), abs(bottom - top - height)) <= _SIZE_SLACK

    if len(set(paths.values())) == len(paths) and 2 * sum(map(is_cut, rows)) > len(rows):
        return {}
    boxes = {}
    for line, row in rows.items():
        width, height = (size := size_of(paths[line])) or _ANY_SIZE
        if not (box := box_within(row, size)):
            raise ValueError(
                f"{file}, line {line}: the box is empty, or outside the {width}x{height} image. If "
                "the images are crops already, set the data set's boxes=False."
            )
        boxes[line] = box
    return boxes


def _read_corners(place: str, form: str, cells: list[str]) -> list[float]:
    try:
        x, y, a, b = (float(cell.replace(",", ".")) for cell in cells)
    except ValueError:
        x = y = a = b = math.nan
    if not math.isfinite(x + y + a + b):
        raise ValueError(f"{place}: the box must be four numbers; got {cells}.")
    if form == "centre":
        x, y = x - a / 2, y - b / 2
    return [x, y, a, b] if form == "corners" else [x, y, x + a, y + b]


def _read_lines(file: Path) -> tuple[list[str], dict[int, list[str]]]:
    """Return the header, and the cells of each line below it that has any."""
    text = read_text(file)
    for delimiter in ",;\t":
        reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
        lines = ((reader.line_num, [cell.strip() for cell in cells]) for cells in reader)
        # Whatever stands above the header, such as a title, is passed over.
        headers = (cells for _, cells in lines if {*map(_title, cells)} & {*_COLUMNS["path"]})
        if header := next(headers, None):
            break
    else:
        raise ValueError(f"{file} has no header with a 'path' column, and is no MOT text.")
    rows = {}
    for line, cells in lines:
        if any(cells[len(header) :]):
            raise ValueError(f"{file}, line {line}: more cells than the header has.")
        if any(cells):
            rows[line] = cells + [""] * (len(header) - len(cells))
    is_repeated = len(header) > 1 and header[-1] == header[0]  # see write_csv
    return header[: len(header) - is_repeated], rows


def _find_columns(
    file: Path, header: list[str], known: dict[str, tuple[str, ...]]
) -> dict[str, int]:
    columns: dict[str, int] = {}
    for i, cell in enumerate(header):
        name = next((name for name, titles in known.items() if _title(cell) in titles), None)
        if name and columns.setdefault(name, i) != i:
            raise ValueError(f"{file} has several columns that could be the {name}: {header}.")
    return columns


def _title(cell: str) -> str:
    return cell.lower().replace(" ", "_")
