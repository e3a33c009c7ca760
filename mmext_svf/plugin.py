"""Registers everything that the SVF configs name. List it in ``custom_imports``."""

import mmext.engine
import mmext_svf.datasets
import mmext_svf.engine
import mmext_svf.evaluation
import mmext_svf.models

__all__ = ["mmext", "mmext_svf"]
