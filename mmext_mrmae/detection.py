"""Registers everything that the detection configs name. List it in ``custom_imports``."""

from importlib import import_module

from mmext.stack import register

register("MR-MAE detection", "mmext_mrmae")
import_module("mmext_mrmae.datasets.coco")
import_module("mmext_mrmae.evaluation.coco")
import_module("mmext_mrmae.models.detection")
