"""Fitting checkpoints, ours or the SpCL authors', to a model's keys."""

import re
from collections.abc import Mapping

from torch import Tensor

_AUTHORS_PREFIXES = {
    "base.0.": "backbone.conv1.",
    "base.1.": "backbone.bn1.",
    **{f"base.{i + 3}.": f"backbone.layer{i}." for i in (1, 2, 3, 4)},
    "feat_bn.": "neck.feat_bn.",
    "gap.p": "neck.power",  # Cluster Contrast's GeM
}


def from_authors(key: str) -> str:
    """Translate a key of the authors' files. Any other key is returned as it is."""
    for old, new in _AUTHORS_PREFIXES.items():
        if key.startswith(old):
            return (
                (new + key.removeprefix(old)).replace(".BN_T.", ".").replace(".BN_S.", ".source.")
            )
    return key


def fit_to(state: Mapping[str, Tensor], own: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Bridge the harmless differences between a file's ``state`` and a model's ``own``.

    Plain BN fills both domains, and a model with plain BN takes the target's. The memory and
    BN's batch counters may be absent, and so may GeM's power, which is then the plain mean's.
    Anything else is left to fail the strict load.
    """
    fitted = {key: value for key, value in state.items() if ".source." not in key or key in own}
    for key in own.keys() - fitted.keys():
        shared = key.replace(".source.", ".")
        if shared in state:
            fitted[key] = state[shared]
        elif key.endswith("neck.power"):
            fitted[key] = own[key].new_ones(1)
        elif re.search(r"^memory\.|\.num_batches_tracked$", key):
            fitted[key] = own[key]
    return fitted
