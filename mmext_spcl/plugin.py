"""Registers everything that the SpCL configs name. List it in ``custom_imports``."""

import mmext.engine
import mmext_spcl.datasets
import mmext_spcl.engine
import mmext_spcl.evaluation
import mmext_spcl.models

__all__ = ["mmext", "mmext_spcl"]
