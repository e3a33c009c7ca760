"""How the first release read own crops. Its runs depend on every detail: change nothing."""

from pathlib import Path

from mmext.data.crops import Crop, Reading
from mmext.data.crops.table import read_table
from mmext.data.files import find_images, released_formats, subfolders
from mmext_spcl.datasets.base import parse_name

_SPLITS = ("train", "query", "gallery", "test")


def read_legacy(root: Path) -> dict[str, Reading]:
    """Return the crops by split, or under "" if they are undivided."""
    if root.is_file():
        return {split: Reading(crops) for split, crops in read_table(root, legacy=True).items()}
    folders = {folder.name.lower(): folder for folder in subfolders(root)}
    splits = {name: folder for name, folder in folders.items() if name in _SPLITS}
    return {split: _read_folder(folder) for split, folder in (splits or {"": root}).items()}


def _read_folder(folder: Path) -> Reading:
    images = released_formats(find_images(folder))
    names = [parse_name(Path(image).name) for image in images]
    cameras = [name and name[1] for name in names] if all(names) else [None] * len(names)
    identities = [image.partition("/")[0] if "/" in image else None for image in images]
    paths = [str(folder / image) for image in images]
    return Reading(list(map(Crop, paths, identities, cameras)))
