"""Crops as files, described by their folders and their names."""

import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from mmext.data.crops.crop import Crop, Reading
from mmext.data.crops.timing import with_named_frames
from mmext.data.splits import split_named

ROLES = ("identity", "camera", "track", "class", "other")

_MARKET_NAME = re.compile(r"(?<![^\W_])(?<!\d[-.])(-1|\d+)_c(\d+)(?:s\d|(?![^\W_]))")
_CAMERA = re.compile(r"(c|cam|camera)[ _-]?\d+", re.IGNORECASE)
_TRACK = re.compile(r"(id|track|tracklet|t)?[ _-]?\d+", re.IGNORECASE)
_CLASS = re.compile(
    "person|people|pedestrian|bicycle|car|motorcycle|bus|truck|vehicle|boat|bird|cat|dog|horse"
    "|sheep|cow",
    re.IGNORECASE,
)
_COCO_CLASSES = {str(number) for number in range(80)}
_MOST_CLASSES = 8


def read_name(name: str) -> tuple[str | None, int | None]:
    """Return the identity and the camera in a name such as ``0001_c1s1_001051_00.jpg``."""
    match = _MARKET_NAME.search(name)
    if not match:
        return None, None
    is_date = len(match[1]) >= len("20200101")
    return None if is_date else _identity(match[1]), int(match[2])


def read_folder(folder: Path, images: Sequence[str], layout: str | None = None) -> Reading:
    """Describe the ``images`` under ``folder``. Their names give what their folders do not.

    Args:
        layout: What each level of folders stands for, such as ``class/track``. Default: what
            their names suggest.
    """
    levels = [image.split("/")[:-1] for image in images]
    names = [read_name(image.rpartition("/")[2]) for image in images]
    if 2 * sum(camera is not None for _, camera in names) < len(names):  # alike by chance
        names = [(None, None)] * len(names)
    is_query = bool(split_named(folder.name, ["query"]))
    named = [who for who, _ in names]
    roles, doubt = (_parse(layout), "") if layout else _infer(levels, named, is_query)
    crops = []
    for image, parts, (identity, number) in zip(images, levels, names, strict=True):
        given = dict(zip(roles, parts, strict=False))
        tracklet = video = None
        if "track" in given:
            # A detector may change its mind about a track's class.
            shared = zip(roles[: roles.index("track") + 1], parts, strict=False)
            *above, track = (part for role, part in shared if role != "class")
            tracklet = "/".join([*above, track])
            video = None if "identity" in roles else "/".join(above)
        if "identity" in roles:
            identity = _identity(given["identity"]) if "identity" in given else None
        elif tracklet and identity is None:
            identity = tracklet
        camera = _camera(given["camera"]) if "camera" in given else number
        identity = None if doubt else identity
        crops.append(Crop(str(folder / image), identity, camera, tracklet, video=video))
    return Reading(with_named_frames(crops), doubt and f"In {folder}, {doubt}")


def read_files(paths: Sequence[Path]) -> list[Crop]:
    """Describe single files by their names alone."""
    crops = read_folder(Path(), [path.name for path in paths]).crops
    return [crop._replace(path=str(path)) for crop, path in zip(crops, paths, strict=True)]


def is_camera(name: str) -> bool:
    return bool(_CAMERA.fullmatch(name))


def _parse(layout: str) -> list[str]:
    roles = layout.lower().strip("/").split("/")
    if not set(roles) <= set(ROLES):
        raise ValueError(f"layout joins any of {', '.join(ROLES)} with '/'; got '{layout}'.")
    return roles


def _infer(
    levels: list[list[str]], named: list[str | None], may_be_one: bool
) -> tuple[list[str], str]:
    """Return each level's role, and why they are in doubt if they are.

    Args:
        named: The identities in the files' names.
        may_be_one: The images may well be of a single identity, as queries are.
    """
    roles: list[str] = []
    several = len(set(named) - {None}) > 1
    while all(levels) and len({parts[0] for parts in levels}) == 1:  # it may merely wrap the rest
        inner = [parts[1:] for parts in levels]
        if not several and (may_be_one or not all(inner)):
            break
        if _is_class(levels[0][0]) and _are_tracks(inner) and not any(named):
            return [*roles, "class", "track"], ""
        roles, levels = [*roles, "other"], inner
    tops = {parts[0] for parts in levels if parts}
    below = [parts[1:] for parts in levels]
    if not tops:
        return roles, ""
    if all(map(is_camera, tops)):
        if any(named) or not any(below):
            return [*roles, "camera"], ""
        return _either(roles, "camera/track", "camera/identity")
    if all(parts and is_camera(parts[0]) for parts in below):
        return [*roles, "identity", "camera"], ""
    if any(named):
        pairs = {(parts[0], who) for parts, who in zip(levels, named, strict=True) if parts and who}
        folders, people = {top for top, _ in pairs}, {who for _, who in pairs}
        if several and not len(pairs) == len(folders) == len(people):
            return _either(roles, "other", "identity")
        return [*roles, "identity", *["track"] * _are_tracks(below)], ""
    if _are_tracks(below):
        return _above_tracks(roles, [parts for parts in levels if len(parts) > 1])
    if any(below) and all(map(_CLASS.fullmatch, tops)):
        return _either(roles, "other/track", "class/identity", "identity")
    if all(len(parts) == 3 and _is_class(parts[1]) for parts in levels) and _are_tracks(
        [parts[2:] for parts in levels]
    ):
        return [*roles, "other", "class", "track"], ""  # a folder for each video
    return [*roles, "identity"], ""


def _above_tracks(roles: list[str], levels: list[list[str]]) -> tuple[list[str], str]:
    """Tell a tracker's classes from identities that have several tracks each."""
    owners = defaultdict(set)
    for top, track, *_ in levels:
        owners[track].add(top)
    tops = set().union(*owners.values())
    # A tracker numbers its tracks across all classes, and has many more tracks than classes.
    numbered_once = 2 * sum(len(above) == 1 for above in owners.values()) > len(owners)
    counted = {str(number) for number in range(1, len(tops) + 1)}
    few = len(tops) <= _MOST_CLASSES and len(owners) >= 2 * len(tops) and tops != counted
    if numbered_once and (all(map(_CLASS.fullmatch, tops)) or (tops <= _COCO_CLASSES and few)):
        return [*roles, "class", "track"], ""
    return _either(roles, "other/track", "class/track", "identity/track")


def _either(roles: list[str], *layouts: str) -> tuple[list[str], str]:
    """Go by the first layout, which must claim the least."""
    choices = " or ".join(f"'{'/'.join([*roles, layout])}'" for layout in layouts)
    doubt = f"the folders have several readings. Set the data set's layout to {choices}."
    return [*roles, *layouts[0].split("/")], doubt


def _is_class(name: str) -> bool:
    return name in _COCO_CLASSES or bool(_CLASS.fullmatch(name))


def _are_tracks(levels: list[list[str]]) -> bool:
    """Go by most images: a stray one must not turn the classes above into identities."""
    return 2 * sum(len(p) == 1 and bool(_TRACK.fullmatch(p[0])) for p in levels) > len(levels)


def _camera(name: str) -> int | str:
    """Let the folder cam2 and the name 0007_c2 agree."""
    return int(re.sub(r"\D", "", name)) if is_camera(name) or name.isdecimal() else name


def _identity(name: str) -> str:
    """Let the folder 7 and the name 0007_c1 agree."""
    return name.lstrip("0") or "0" if name.isdigit() else name
