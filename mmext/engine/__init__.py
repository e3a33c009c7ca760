"""The runner and the guards that every config uses, registered in mmengine."""

from mmext.engine.amp import CpuAmpOptimWrapper
from mmext.engine.guard import NonFiniteGuard
from mmext.engine.runner import MMExtRunner

__all__ = ["CpuAmpOptimWrapper", "MMExtRunner", "NonFiniteGuard"]
