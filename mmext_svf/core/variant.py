"""Changing what a layer does in place, so that it keeps its tensors' names, hooks and parents.

``torch.nn.utils.parametrize`` also gives a layer a new class, but does not serve here: it renames
the tensors, refuses pickling, and trains S through the gradient of the whole weight, for which
every conv keeps its input.
"""

from functools import cache
from typing import Any, ClassVar, cast

from torch import nn


class Variant(nn.Module):
    """Behaviour that a layer takes on with ``adopt`` and sheds with ``restore``."""

    keeps_type: ClassVar[bool] = True
    _classes: ClassVar[tuple[type["Variant"], type[nn.Module]]]

    @classmethod
    def adopt(cls, layer: nn.Module) -> None:
        layer.__class__ = _combine(cast(Any, cls), cast(Any, type(layer)))

    def restore(self) -> None:
        cast(nn.Module, self).__class__ = self._classes[1]

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        return _blank, self._classes, self.__getstate__()


@cache
def _combine(variant: Any, plain: Any) -> type[nn.Module]:
    bases = (variant, plain) if variant.keeps_type else (variant,)
    # Under a toolbox's ABCMeta the module would be abc, which counts as a stranger's code.
    attributes = {"_classes": (variant, plain), "__module__": __name__}
    return type(f"SVF{plain.__name__}", bases, attributes)


def _blank(variant: Any, plain: Any) -> nn.Module:
    return object.__new__(_combine(variant, plain))
