"""SpCL: self-paced contrastive re-identification with a hybrid memory.

This module and ``mmext_spcl.core`` import no toolbox. Importing ``mmext_spcl.plugin`` registers
the adapters in mmdet.
"""

from mmext_spcl.core.clustering import pseudo_labels
from mmext_spcl.core.retrieval import evaluate_retrieval

__all__ = ["evaluate_retrieval", "pseudo_labels"]
