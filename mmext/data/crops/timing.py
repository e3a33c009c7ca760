"""When crops were taken, and which tracklets were therefore seen together."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from itertools import pairwise
from pathlib import Path
from statistics import median

from mmext.data.crops.crop import Crop

_MARKET_FRAME = re.compile(r"(?<=_)(c\d+s\d+_)(\d+)")
_SAYS_FRAME = re.compile(r"(frame|(?<![a-z])f)[ _-]?$", re.IGNORECASE)


def numbered_frames(names: Sequence[str]) -> dict[int, str]:
    """Return a video's files by the last number in their names, or else counted from 1."""
    digits = (re.findall(r"\d+", Path(name).stem) for name in names)
    files = {int(found[-1]): name for found, name in zip(digits, names, strict=True) if found}
    return files if len(files) == len(names) else dict(enumerate(names, 1))  # as CVAT numbers them


def with_frame_numbers(boxes: Sequence[Crop]) -> list[Crop]:
    """Number the frames of each video by their files, unless all its boxes have a number."""
    videos = defaultdict(list)
    for crop in boxes:
        videos[crop.video].append(crop)
    numbers = {
        (video, path): number
        for video, crops in videos.items()
        if any(crop.frame is None for crop in crops)
        for number, path in numbered_frames(sorted({crop.path for crop in crops})).items()
    }
    return [c._replace(frame=numbers.get((c.video, c.path), c.frame)) for c in boxes]


def with_named_frames(crops: Sequence[Crop]) -> list[Crop]:
    """Take the frames of a tracker's crop files from their names, for the crops with a ``video``.

    Some trackers count each track's files instead, which would put all tracks at the same time.
    So numbers at which nearly all tracks start are not used, unless the names call them frames.
    """
    tracks = defaultdict(list)
    for crop in crops:
        if crop.tracklet and crop.video is not None:
            tracks[crop.tracklet].append(crop)
    named = [found for track in tracks.values() if (found := _read_frames(track))]
    starts = Counter(min(frame for _, frame in found.values()) for found in named)
    are_counts = 4 * max(starts.values(), default=0) > 3 * len(named)
    timed = {
        crop: crop._replace(video=f"{crop.video}/{prefix}", frame=frame)
        for found in named
        for crop, (prefix, frame) in found.items()
        if not are_counts or _SAYS_FRAME.search(prefix)
    }
    return [timed.get(crop, crop) for crop in crops]


def _read_frames(track: Sequence[Crop]) -> dict[Crop, tuple[str, int]]:
    """Return each file's frame, with the text ahead of it, which may name the video."""
    stems = [Path(crop.path).stem for crop in track]
    if all(market := [_MARKET_FRAME.search(stem) for stem in stems]):
        return {c: (m[1], int(m[2])) for c, m in zip(track, market, strict=True) if m}
    own = [int(number) for number in re.findall(r"\d+", str(track[0].tracklet))[-1:]]
    numbers = [list(re.finditer(r"\d+", stem)) for stem in stems]
    for place in range(1, min(map(len, numbers)) + 1):  # the last number that tells them apart
        found = [row[-place] for row in numbers]
        if len({match[0] for match in found}) == len(track):
            return {
                crop: (_without(match.string[: match.start()], own), int(match[0]))
                for crop, match in zip(track, found, strict=True)
            }
    return {}


def _without(prefix: str, track: Sequence[int]) -> str:
    """Drop the track's own number from a prefix such as ``id7_``, but not from ``cam7_``."""
    pattern = r"(?<![^\W_])(?:id|t|track|tracklet|person)?_?(\d+)"
    return re.sub(pattern, lambda m: "" if int(m[1]) in track else m[0], prefix, flags=re.I)


def concurrent_tracklets(crops: Iterable[Crop]) -> set[tuple[str, str]]:
    """Return the pairs of tracklets, each in sorted order, that a camera saw at the same time.

    They need not share a frame, since crops are often kept for every few frames only. But a
    tracklet is not in view during a gap of over twice its usual step.
    """
    frames: dict[tuple[str, str], set[int]] = defaultdict(set)
    for crop in crops:
        if crop.tracklet and crop.video is not None and crop.frame is not None:
            frames[crop.video, crop.tracklet].add(crop.frame)
    spans = sorted(
        (video, first, last, tracklet)
        for (video, tracklet), seen in frames.items()
        for first, last in _spans(sorted(seen))
    )
    pairs = set()
    in_view: list[tuple[str, int, str]] = []
    for video, first, last, tracklet in spans:
        in_view = [span for span in in_view if span[0] == video and span[1] >= first]
        pairs |= {(min(tracklet, other), max(tracklet, other)) for *_, other in in_view}
        in_view.append((video, last, tracklet))
    return pairs


def _spans(frames: Sequence[int]) -> list[tuple[int, int]]:
    steps = list(pairwise(frames))
    usual = median(after - before for before, after in steps) if steps else 0
    gaps = [(before, after) for before, after in steps if after - before > 2 * usual]
    firsts, lasts = [frames[0], *(b for _, b in gaps)], [*(a for a, _ in gaps), frames[-1]]
    return list(zip(firsts, lasts, strict=True))
