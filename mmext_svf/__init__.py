"""SVF: singular value fine-tuning, and few-shot segmentation.

This module and ``mmext_svf.core`` import no toolbox. Importing ``mmext_svf.plugin`` registers the
adapters in mmseg.
"""

from mmext_svf.core.svf import apply_svf, count_trainable, disable_svf, merge_svf
from mmext_svf.core.values_file import load_svf, save_svf

__all__ = ["apply_svf", "count_trainable", "disable_svf", "load_svf", "merge_svf", "save_svf"]
