"""A holder for pre-trained networks that a model uses but does not own."""

from collections.abc import Callable, Iterable, Iterator
from typing import Generic, TypeVar

from torch import Tensor, nn

M = TypeVar("M", bound=nn.Module)


class Frozen(nn.Module, Generic[M]):
    """Keeps modules in eval mode and outside the module tree, but moves them with ``to``.

    ``init_weights``, ``train``, optimisers, DDP and ``state_dict`` all walk that tree, so none
    of them can change or store these modules.
    """

    def __init__(self, modules: Iterable[M]) -> None:
        super().__init__()
        self._held = tuple(module.eval().requires_grad_(False) for module in modules)

    def __iter__(self) -> Iterator[M]:
        return iter(self._held)

    def __len__(self) -> int:
        return len(self._held)

    def compiled_regions(self) -> list[tuple[nn.Module, str]]:
        """Return the regions that the modules name, which no walk of the tree would find."""
        return [part for held in self._held for part in getattr(held, "compiled_regions", list)()]

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> "Frozen[M]":
        for module in self._held:
            module._apply(fn)
        return self
