"""Sizing what follows a backbone."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any

from torch import nn

from mmext.backbones.base import Backbone


def with_channels(
    section: Mapping[str, Any],
    kind: Callable[..., Any] | None,
    backbone: nn.Module,
    every: bool = False,
) -> dict[str, Any]:
    """Return a neck's or a head's config, with the ``in_channels`` that it needs and leaves out.

    Args:
        kind: The class that it names, if there is one.
        every: Give those of all the backbone's outputs, not of the last.
    """
    wanted = inspect.signature(kind).parameters.get("in_channels") if kind else None
    if section.get("in_channels") or wanted is None or wanted.default is not wanted.empty:
        return dict(section)
    if not isinstance(backbone, Backbone):
        raise ValueError(
            f"{type(backbone).__name__} does not report its channels: set in_channels of "
            f"{section['type']} to those of {'each' if every else 'its last'} output."
        )
    return {**section, "in_channels": backbone.channels if every else backbone.channels[-1]}
