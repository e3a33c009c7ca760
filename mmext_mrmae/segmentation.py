"""Registers everything that UperNet on own data names. List it in ``custom_imports``."""

from importlib import import_module

from mmext.stack import register

register("MR-MAE segmentation", "mmext_mrmae")
import_module("mmext_mrmae.datasets.label_maps")
