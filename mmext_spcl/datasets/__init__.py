"""Data sets, samplers and transforms registered in mmdet."""

from mmext_spcl.datasets.benchmarks import MSMT17, Market1501, PersonX, VehicleID, VehicleX, VeRi
from mmext_spcl.datasets.domains import SpCLDataset
from mmext_spcl.datasets.feed import CropFeed
from mmext_spcl.datasets.own import OwnReID
from mmext_spcl.datasets.samplers import DomainBatchSampler, IdentitySampler
from mmext_spcl.datasets.transforms import PackReIDImage, ReIDRandomErasing

__all__ = [
    "MSMT17",
    "CropFeed",
    "DomainBatchSampler",
    "IdentitySampler",
    "Market1501",
    "OwnReID",
    "PackReIDImage",
    "PersonX",
    "ReIDRandomErasing",
    "SpCLDataset",
    "VeRi",
    "VehicleID",
    "VehicleX",
]
