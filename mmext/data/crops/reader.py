"""Finding out in which form a folder or a file holds its crops."""

from collections import Counter
from pathlib import Path

from mmext.data.crops.coco import find_coco, read_coco
from mmext.data.crops.crop import Crop, Reading
from mmext.data.crops.folders import is_camera, read_files, read_folder
from mmext.data.crops.mot import Video, find_videos, is_mot, read_video, video_of
from mmext.data.crops.table import SPLITS, has_boxes, read_table
from mmext.data.files import files_in, find_images, subfolders
from mmext.data.splits import by_split, find_splits, split_named
from mmext.messages import name_some

_LISTS = (".csv", ".tsv", ".txt", ".json")


def read_splits(
    root: Path, layout: str | None = None, boxes: bool = True, shared_ids: bool | None = None
) -> dict[str, Reading]:
    """Return the crops by split, or under "" if they are undivided.

    Args:
        layout: See ``read_folder``.
        boxes: Take the images for frames, if boxes come with them.
        shared_ids: Whether an id in MOT text means the same subject in all sequences.
    """
    if root.is_file():
        return _read_file(root, boxes)
    if boxes and (found := _read_frames(root, shared_ids)):
        return found
    folders = find_splits(root, SPLITS)
    if "test" in folders and len(inner := by_split(subfolders(folders["test"]), SPLITS[-2:])) == 2:
        del folders["test"]
        folders |= inner  # test/query and test/gallery
    parts: dict[str, Reading] = {}
    for split, folder in folders.items():
        home = folder if folder == root or split_named(folder.name, SPLITS) else folder.parent
        found = _read_frames(home, shared_ids, split) if boxes and home != root else {}
        parts |= found or {split: read_folder(folder, find_images(folder), layout)}
    return parts


def read_crops(source: Path, layout: str | None = None) -> list[Crop]:
    """Return all the crops of an image, a table or a folder, whatever split they are in."""
    if source.is_file() and source.suffix.lower() not in _LISTS:
        return read_files([source])
    if source.is_dir() and not _has_frames(source):
        return read_folder(source, find_images(source), layout).crops
    parts = read_splits(source, layout)
    crops = {crop.place: (split, crop) for split, part in parts.items() for crop in part.crops}
    if source.is_file():  # one list names its videos for all its splits
        return [crop for _, crop in crops.values()]
    uses = Counter(video for _, video in {(split, crop.video) for split, crop in crops.values()})
    return [
        _within(split, crop) if crop.video and uses[crop.video] > 1 else crop
        for split, crop in crops.values()
    ]


def _within(split: str, crop: Crop) -> Crop:
    """Tell a video and its tracks from those of the same name in another split."""
    tracklet = crop.tracklet and f"{split}/{crop.tracklet}"
    identity = tracklet if crop.identity == crop.tracklet else crop.identity
    return crop._replace(video=f"{split}/{crop.video}", tracklet=tracklet, identity=identity)


def _has_frames(root: Path) -> bool:
    homes = (root, *(path for path in subfolders(root) if split_named(path.name, SPLITS)))
    return any(_tables(home) or find_coco(home) or find_videos(home) for home in homes)


def _read_file(file: Path, boxes: bool) -> dict[str, Reading]:
    if file.suffix.lower() == ".json":
        return {"": Reading(read_coco([file]))}
    if is_mot(file):
        return {"": _read_videos({file.stem: video_of(file)}, None)}
    return {split: Reading(crops) for split, crops in read_table(file, boxes).items()}


def _tables(folder: Path) -> list[Path]:
    return list(filter(has_boxes, files_in(folder, ".csv")))


def _read_frames(folder: Path, shared_ids: bool | None, split: str = "") -> dict[str, Reading]:
    """Read the boxes that come with a folder's images, if any do.

    Args:
        split: That of the whole folder. Without it, the files of boxes may name theirs.
    """
    if videos := find_videos(folder):
        named = {name: split or split_named(name.partition("/")[0], SPLITS) for name in videos}
        if not any(named.values()):
            return {"": _read_videos(videos, shared_ids)}
        return {
            part: _read_videos({n: v for n, v in videos.items() if named[n] == part}, shared_ids)
            for part in dict.fromkeys(filter(None, named.values()))
        }
    tables = [file for file in _tables(folder) if _cuts(file)]
    files = find_coco(folder) or tables
    named_files = {} if split else by_split(files, SPLITS)
    if len(files) > max(len(named_files), 1):
        names = name_some([file.name for file in files], 3)
        raise ValueError(f"{folder} has several files of boxes: {names}. Give the path of one.")
    parts: dict[str, Reading] = {}
    for name, file in named_files.items() or [(split, file) for file in files]:
        parts |= {inner or name: crops for inner, crops in _read_file(file, True).items()}
    return parts


def _cuts(table: Path) -> bool:
    """A table beside finished crops may merely note where they came from."""
    return any(crop.box for crops in read_table(table).values() for crop in crops)


def _read_videos(videos: dict[str, Video], shared_ids: bool | None) -> Reading:
    crops = [crop for name, video in videos.items() for crop in read_video(video, name)]
    if shared_ids:
        return Reading(crops)
    uses = Counter(who for who, _ in {(crop.identity, crop.camera) for crop in crops} if who)
    by_camera = all(is_camera(name.rpartition("/")[2]) for name in videos)
    if shared_ids is None and by_camera and max(uses.values(), default=0) > 1:
        doubt = (
            f"The sequences {name_some(videos, 3)} use the same ids. Set the data set's "
            "shared_ids to True if those are the same subjects, or else to False."
        )
        return Reading([crop._replace(identity=None) for crop in crops], doubt)
    return Reading([crop._replace(identity=crop.tracklet) for crop in crops])
