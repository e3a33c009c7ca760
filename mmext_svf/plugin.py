"""Registers everything that the SVF configs name. List it in ``custom_imports``."""

from mmext.stack import register

register("SVF", "mmext_svf")
