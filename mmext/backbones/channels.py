"""Sizing what follows a backbone."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor, nn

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
        every: Give those of all the backbone's outputs, not of the last. So it is for a section
            that takes several ``stages``.
    """
    wanted = inspect.signature(kind).parameters.get("in_channels") if kind else None
    if section.get("in_channels") or wanted is None or wanted.default is not wanted.empty:
        return dict(section)
    every = every or section.get("stages", 1) > 1
    channels = backbone.channels if isinstance(backbone, Backbone) else _tried(backbone)
    if not channels:
        raise ValueError(
            f"{type(backbone).__name__} does not report its channels: set in_channels of "
            f"{section['type']} to those of {'each' if every else 'its last'} output."
        )
    return {**section, "in_channels": channels if every else channels[-1]}


@torch.no_grad()
def _tried(backbone: nn.Module) -> tuple[int, ...]:
    """A toolbox's backbone reports nothing, so it gets an image. It has loaded no weights yet."""
    training = backbone.training
    forward = getattr(backbone.eval(), "unguarded_forward", backbone.forward)
    try:
        outputs = forward(torch.zeros(1, 3, 224, 224))
        return tuple(x.shape[1] for x in ([outputs] if isinstance(outputs, Tensor) else outputs))
    except (AssertionError, AttributeError, RuntimeError):  # it takes other images, or gives lists
        return ()
    finally:
        backbone.train(training)
