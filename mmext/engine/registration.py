"""The runner and the guards that every config uses, registered in mmengine."""

from mmext.engine.amp import Bf16OptimWrapper
from mmext.engine.best import KeepBestHook
from mmext.engine.building import ToolboxBuilder
from mmext.engine.guard import NonFiniteGuard
from mmext.engine.history import StartScoreHook
from mmext.engine.patches import record_overrides
from mmext.engine.resuming import ExactResumeHook, SafeCheckpointHook
from mmext.engine.runner import MMExtRunner
from mmext.engine.test_loop import StrictTestLoop

record_overrides()

__all__ = [
    "Bf16OptimWrapper",
    "ExactResumeHook",
    "KeepBestHook",
    "MMExtRunner",
    "NonFiniteGuard",
    "SafeCheckpointHook",
    "StartScoreHook",
    "StrictTestLoop",
    "ToolboxBuilder",
]
