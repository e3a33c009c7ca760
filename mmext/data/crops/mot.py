"""Frames with boxes in MOTChallenge's text format, as CVAT and most trackers write it too."""

import math
import os
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from mmext.data.crops.crop import Crop, box_within, frame_size
from mmext.data.crops.table import box_columns
from mmext.data.crops.timing import numbered_frames
from mmext.data.files import files_in, find_images, has_images, subfolders, warn_skipped
from mmext.data.splits import subfolder
from mmext.data.text_files import read_text
from mmext.messages import name_some

_COLUMNS = "frame, id, left, top, width, height"
_FRAME_FOLDERS = ("img1", "frames", "images", "img", "imgs")
_GROUND_TRUTH_COLUMNS = 9
_FLAG, _VISIBILITY = 6, 8


class Video(NamedTuple):
    """A text file of boxes, and the folder of the frames that it numbers."""

    boxes: Path
    frames: Path


def find_videos(folder: Path) -> dict[str, Video]:
    """Return by name the sequence that ``folder`` is, or those that it holds, if any.

    A sequence's ground truth goes before a tracker's results, and those before its detections.
    """
    if own := _videos_in(folder):
        return own
    found = {child: _videos_in(child) for child in subfolders(folder)}
    videos = {
        name if name == child.name else f"{child.name}/{name}": video
        for child, inside in found.items()
        for name, video in inside.items()
    }
    if videos:
        bare = [child.name for child in found if not found[child] and has_images(child)]
        warn_skipped(folder, bare, "folders without boxes")
    return videos


def video_of(file: Path) -> Video:
    """Find the frames of a text file: in a folder of its name, in ``img1``, or beside it."""
    home = file.parent
    if home.absolute().name.lower() in ("gt", "det"):
        home = Path(os.path.normpath(home / os.pardir))
    frames = subfolder(home, file.stem) if file.stem.lower() not in ("gt", "det") else None
    return Video(file, subfolder(frames or home, *_FRAME_FOLDERS) or frames or home)


def is_mot(file: Path) -> bool:
    """Say whether one of a file's first lines is a box."""
    with file.open("rb") as stream:
        start = stream.read(1000).replace(b"\0", b"").decode("ascii", "ignore")
    return any(_numbers(cells) for _, cells in _lines(start))


def _videos_in(folder: Path) -> dict[str, Video]:
    present = {name.lower(): name for name in os.listdir(folder)}
    for home in (folder / present.get(name, name) for name in ("gt", "", "det")):
        files = list(filter(is_mot, files_in(home, ".txt")))
        files = [file for file in files if file.name.lower() == "gt.txt"] or files
        videos = {file.stem: video_of(file) for file in files}
        if len({video.frames for video in videos.values()}) < len(videos):
            names = name_some([file.name for file in files], 3)
            raise ValueError(f"{home} has several files of boxes: {names}. Give the path of one.")
        if len(videos) == 1:
            return {folder.name: videos[files[0].stem]}
        if videos:
            return videos
    return {}


def read_video(video: Video, name: str) -> list[Crop]:
    """Return a crop for each box, with the file's ids as identities.

    Boxes that the ground truth flags as ignored or wholly hidden are left out, as are those
    outside the frame.

    Args:
        name: The sequence's, which becomes the camera, the video and a part of each tracklet.
    """
    rows = dict(_rows(video.boxes))
    if not rows:
        raise ValueError(f"{video.boxes} lists no boxes. Its lines are: {_COLUMNS}.")
    frames = _frames(video, {int(row[0]) for row in rows.values()})
    size = next(filter(None, map(frame_size, frames.values())), None)
    if all(max(row[4:6]) <= 1 for row in rows.values()):
        raise ValueError(f"The boxes in {video.boxes} must be in pixels, not shares of the frame.")
    is_truth = all(len(row) == _GROUND_TRUTH_COLUMNS for row in rows.values())
    # A column of nothing but zeros is one that the writer did not fill.
    vetoes = [c for c in (_FLAG, _VISIBILITY) if is_truth and any(r[c] for r in rows.values())]
    crops: dict[object, Crop] = {}
    unused = []
    for line, row in rows.items():
        frame, track, left, top, width, height = row[:6]
        box = box_within((left, top, left + width, top + height), size)
        if box is None or any(row[column] == 0 for column in vetoes):
            unused.append(f"line {line}")
            continue
        identity = str(int(track)) if track >= 0 else None
        tracklet = identity and f"{name}/{identity}"
        crop = Crop(
            frames[int(frame)], identity, name, tracklet, box, name, int(frame), (*row[2:],)
        )
        crops.setdefault(crop.place, crop)
    warn_skipped(video.boxes, unused, "ignored or invisible boxes")
    return list(crops.values())


def write_videos(folder: Path, ids: Mapping[Crop, int]) -> list[Path]:
    """Write the boxes among the crops with new ids, as a text file for each video."""
    videos = defaultdict(list)
    for crop, number in ids.items():
        if crop.box and crop.frame is not None:
            left, top, right, bottom = crop.box
            values = crop.mot_values or (left, top, right - left, bottom - top, 1, -1, -1, -1)
            videos[str(crop.video)].append((crop.frame, number, *values))
    files: dict[str, Path] = {}
    for video, rows in videos.items():
        name = re.sub(r"[^\w. -]+", "_", video).strip("._") or "video"
        while name.lower() in files:
            name += "_"
        files[name.lower()] = file = folder / f"{name}.txt"
        folder.mkdir(exist_ok=True)
        file.write_text("".join(",".join(f"{v:.12g}" for v in row) + "\n" for row in sorted(rows)))
    return list(files.values())


def _lines(text: str) -> Iterator[tuple[int, list[str]]]:
    for number, line in enumerate(text.replace('"', "").splitlines(), 1):
        delimiter = next((mark for mark in ";\t," if mark in line.strip()), None)
        cells = [cell.strip().replace(",", ".") for cell in line.strip().split(delimiter)]
        while cells and not cells[-1]:
            cells.pop()
        if cells:
            yield number, cells


def _numbers(cells: Sequence[str]) -> list[float] | None:
    try:
        row = [float(cell) for cell in cells]
    except ValueError:
        return None
    fits = len(row) >= 6 and all(map(math.isfinite, row[:6]))
    return row if fits and row[0].is_integer() and row[1].is_integer() else None


def _rows(file: Path) -> Iterator[tuple[int, list[float]]]:
    started = False
    for line, cells in _lines(read_text(file)):
        if row := _numbers(cells):
            started = True
            yield line, row
        elif (found := box_columns(cells))[0]:
            if found != ("size", [2, 3, 4, 5]):
                raise ValueError(f"{file}, line {line}: the columns must be {_COLUMNS}.")
        elif not cells[0].startswith("#") and (started or re.fullmatch(r"[-\d.]+", cells[0])):
            raise ValueError(f"{file}, line {line}: expected {_COLUMNS}; got {name_some(cells)}.")


def _frames(video: Video, numbers: set[int]) -> dict[int, str]:
    """Return the file of each frame number."""
    if not has_images(video.frames):
        raise FileNotFoundError(f"The frames of {video.boxes} belong in {video.frames / 'img1'}.")
    names = find_images(video.frames)
    folders = {os.path.dirname(name) for name in names}
    if len(folders) > 1:
        raise ValueError(
            f"{video.boxes} could be for any of the folders in {video.frames}. Name the folder of "
            f"its frames img1 or {video.boxes.stem}."
        )
    files = numbered_frames(names)
    if min(files) > max(numbers):  # a cut from a longer video
        files = dict(enumerate((files[number] for number in sorted(files)), 1))
    # The format counts from 1, but some trackers and most tools that extract frames start at 0.
    shift = (0 in numbers) - (0 in files)
    if missing := [str(number) for number in sorted(numbers) if number + shift not in files]:
        raise FileNotFoundError(
            f"{video.frames} has no image for these frames of {video.boxes}: {name_some(missing)}."
        )
    return {number: str(video.frames / files[number + shift]) for number in numbers}
