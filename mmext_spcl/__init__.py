"""SpCL: self-paced contrastive re-identification with a hybrid memory.

This module and ``mmext_spcl.core`` import no toolbox. Importing ``mmext_spcl.plugin`` registers
the adapters in mmdet.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from mmext_spcl.core.clustering import pseudo_labels
    from mmext_spcl.core.retrieval import evaluate_retrieval

__all__ = ["evaluate_retrieval", "pseudo_labels"]
_HOMES = dict(evaluate_retrieval="retrieval", pseudo_labels="clustering")


def __getattr__(name: str) -> Any:
    """They need numba and scipy, which embedding and searching should not wait for."""
    if name not in _HOMES:
        raise AttributeError(f"module '{__name__}' has no attribute '{name}'")
    return getattr(import_module(f"{__name__}.core.{_HOMES[name]}"), name)
