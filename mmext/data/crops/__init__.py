"""Crops for re-identification: as files, in a table, or as boxes in frames."""

from mmext.data.crops.crop import UNKNOWN, Box, Crop, Cutter, Reading, check_cameras, numbered
from mmext.data.crops.folders import read_files
from mmext.data.crops.mot import write_videos
from mmext.data.crops.reader import read_crops, read_splits
from mmext.data.crops.timing import concurrent_tracklets

__all__ = [
    "UNKNOWN",
    "Box",
    "Crop",
    "Cutter",
    "Reading",
    "check_cameras",
    "concurrent_tracklets",
    "numbered",
    "read_crops",
    "read_files",
    "read_splits",
    "write_videos",
]
