"""Registers everything that the MR-MAE configs name. List it in ``custom_imports``."""

import mmext.engine
import mmext_mrmae.datasets
import mmext_mrmae.engine
import mmext_mrmae.evaluation
import mmext_mrmae.models

__all__ = ["mmext", "mmext_mrmae"]
