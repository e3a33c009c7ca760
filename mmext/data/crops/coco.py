"""Frames with boxes in COCO's JSON."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from mmext.data.annotations import AnnotatedImage, AnnotationReader
from mmext.data.crops.crop import Crop, box_within, frame_of, frame_size, label_of
from mmext.data.crops.timing import with_frame_numbers
from mmext.data.files import files_in, warn_skipped
from mmext.data.splits import subfolder

_IDENTITY = ("identity", "person_id", "pid")
_TRACK = ("track_id", "instance_id", "tracking_id")
_CAMERA = ("camera", "camera_id", "cam_id")
_VIDEO = ("video_id", "sequence_id", "seq_id")
_FRAME = ("frame_id", "frame_index", "frame")


class _FrameReader(AnnotationReader):
    """Passes over damaged frames, which are named when read, and boxes that have left the frame."""

    def __init__(self, root: Path) -> None:
        super().__init__(root)
        self.outside: list[str] = []

    def _fit(self, image: AnnotatedImage) -> None:
        if frame_size(image.path):
            malformed = len(image.faults)
            super()._fit(image)
            self.outside += image.faults[malformed:]
            del image.faults[malformed:]


def find_coco(folder: Path) -> list[Path]:
    """Return the COCO files with boxes in ``folder`` and in its ``annotations``."""
    homes = filter(None, (folder, subfolder(folder, "annotations")))
    files = sorted(file for home in homes for file in files_in(home, ".json"))
    return [
        file
        for file in files
        if b'"file_name"' in (text := file.read_bytes()) and b'"bbox"' in text
    ]


def read_coco(files: Sequence[Path]) -> list[Crop]:
    """Return a crop for each object but the crowds. Without identities, each track is one."""
    crops: dict[object, Crop] = {}
    for file in files:
        home = file.parent
        root = (
            Path(os.path.normpath(home / os.pardir)) if home.name.lower() == "annotations" else home
        )
        reader = _FrameReader(root)
        frames = reader.read([file]).images
        warn_skipped(file, sorted(reader.outside), "invisible boxes")
        for frame in frames:
            camera = _first(frame.attributes, _CAMERA)
            # Each file and each video numbers its tracks afresh.
            part = _first(frame.attributes, _VIDEO) or os.path.relpath(
                Path(frame.path).parent, root
            )
            video = "/".join(filter(None, (file.stem, camera, part)))
            number = frame_of(_first(frame.attributes, _FRAME))
            for found in frame.objects:
                track = _first(found.attributes, _TRACK)
                tracklet = track and f"{video}/{track}"
                has_identity = any(key in (found.attributes or ()) for key in _IDENTITY)
                identity = _first(found.attributes, _IDENTITY) if has_identity else tracklet
                box = box_within(found.box, (frame.width, frame.height) if frame.width else None)
                if box and not found.crowd:
                    crop = Crop(frame.path, identity, camera, tracklet, box, video, number)
                    crops.setdefault(crop.place, crop)
    return with_frame_numbers(list(crops.values()))


def _first(attributes: dict[str, Any] | None, keys: Sequence[str]) -> str | None:
    values = (attributes[key] for key in keys if attributes and key in attributes)
    return label_of(str(next(values, "")))
