"""Crops for re-identification: as files, in a table, or as boxes in frames."""

from mmext.data.crops.crop import UNKNOWN, Box, Crop, Cutter, Reading, check_cameras, numbered
from mmext.data.crops.folders import read_files
from mmext.data.crops.reader import read_crops, read_splits

__all__ = [
    "UNKNOWN",
    "Box",
    "Crop",
    "Cutter",
    "Reading",
    "check_cameras",
    "numbered",
    "read_crops",
    "read_files",
    "read_splits",
]
