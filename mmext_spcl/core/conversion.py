"""SpCL's and Cluster Contrast's files, for ``mmext convert``."""

from pathlib import Path
from typing import Any

from torch import Tensor

from mmext.io.conversion import Conversion, check_dropped, resnet_blocks
from mmext.io.weights import under_prefix
from mmext_spcl.core.checkpoint import from_authors

EXTRA_SETTINGS = dict(clustering="default_hooks.memory")
"""What inference reads of a config, beside the model and the pipeline."""


def from_foreign(state: dict[str, Tensor], source: Path, **_: Any) -> Conversion | None:
    if not under_prefix(state, "base.0."):
        return None
    dropped = [key for key in state if from_authors(key) == key]
    check_dropped(dropped, ("classifier.",), source)  # which only a training loss uses
    result = {from_authors(key): value for key, value in state.items() if key not in dropped}
    notes = ["It pools by GeM: use a config with model.neck.gem=True."] * ("neck.power" in result)
    sizes = dict(
        blocks=resnet_blocks(result),
        features=len(result["neck.feat_bn.weight"]),
        ibn=any(".IN." in key for key in result),
        domain_bn=any(".source." in key for key in result),
    )
    return Conversion("SpCL", result, sizes, dropped, notes)


def strip(own: Conversion) -> None:
    own.dropped += [key for key in own.state if key.startswith("memory.")]
    own.state = {key: value for key, value in own.state.items() if key not in own.dropped}
