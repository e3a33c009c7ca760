"""Reading what a checkpoint records of its run, which ``mmext.engine.record`` writes."""

from collections.abc import Mapping
from typing import Any

from mmext.io.checkpoints import meta_of
from mmext.messages import check_version

KEY = "mmext"
"""The record's entry in a checkpoint's ``meta``."""
FORMAT_VERSION = 1
RENDERING_KEY = "rendering"
"""The entry beside it, which ``RunRendering`` reads and writes."""


def record_of(checkpoint: Any) -> Mapping[str, Any]:
    """Return nothing for a checkpoint from before there were records."""
    record = meta_of(checkpoint).get(KEY, {})
    check_version(record.get("version", FORMAT_VERSION), FORMAT_VERSION, "The checkpoint")
    return record
