"""Registers everything that the MR-MAE configs name. List it in ``custom_imports``."""

from mmext.stack import register

register("MR-MAE", "mmext_mrmae")
