"""Registers everything that the SpCL configs name. List it in ``custom_imports``."""

from mmext.stack import register

register("SpCL", "mmext_spcl")
