"""A weight held as its singular value decomposition."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

FORMAT_VERSION = 1
SUFFIX = "_factors"
"""A layer holds the factors of its ``weight`` as ``weight_factors``."""


class Stored(NamedTuple):
    """What a state dict holds of one ``Factors``."""

    U: Tensor
    S: Tensor
    V: Tensor
    initial: Tensor
    version: Tensor


class Factors(nn.Module):
    """The thin SVD of a weight, flattened to (out, everything else), one per conv group.

    They start empty, so that a model can be built before its weights are known: see ``fill``.

    Attributes:
        U: (G, out / G, R) left vectors, for G groups of full rank R.
        S: (G, R) singular values.
        V: (G, R, in / G, ...) right vectors, each shaped like a row of the weight.
        initial: ``S`` as it was when the weight was factored.
        enabled: If not, ``initial`` stands in for ``S``.
    """

    initial: Tensor
    enabled = True

    def __init__(self, like: Tensor, groups: int = 1) -> None:
        super().__init__()
        self.shape = like.shape
        rows, columns = len(like) // groups, like[0].numel()
        rank = min(rows, columns)
        self.U = nn.Parameter(like.new_zeros(groups, rows, rank), requires_grad=False)
        self.S = nn.Parameter(like.new_zeros(groups, rank))
        self.V = nn.Parameter(like.new_zeros(groups, rank, *like.shape[1:]), requires_grad=False)
        self.register_buffer("initial", like.new_zeros(groups, rank))
        self.register_buffer("version", torch.tensor(FORMAT_VERSION, device=like.device))

    @property
    def values(self) -> Tensor:
        return self.S if self.enabled else self.initial

    @property
    def vectors_train(self) -> bool:
        return self.U.requires_grad or self.V.requires_grad

    def decompose(self, weight: Tensor, like: Tensor) -> dict[str, Tensor]:
        """Return the state dict that stands for ``weight``, in ``like``'s dtype and device."""
        matrix = weight.detach().cpu().double().reshape(*self.U.shape[:2], -1)
        wide = matrix.shape[1] < matrix.shape[2]  # LAPACK is much faster on tall matrices
        u, s, v = torch.linalg.svd(matrix.mT if wide else matrix, full_matrices=False)
        if wide:
            u, v = v.mT, u.mT
        # Signs are arbitrary. Fixing them makes all processes of a run agree.
        signs = u.gather(1, u.abs().argmax(1, keepdim=True)).sign()
        parts = dict(U=u * signs, S=s, V=(v * signs.mT).reshape(self.V.shape), initial=s.clone())
        state = {name: part.to(like).contiguous() for name, part in parts.items()}
        return {**state, "version": torch.tensor(FORMAT_VERSION, device=like.device)}

    def fill(self, weight: Tensor) -> None:
        self.load_state_dict(self.decompose(weight, self.S))

    def rebuild(self) -> Tensor:
        return compose(self.U, self.values, self.V)

    def _apply(self, fn: Callable[[Tensor], Tensor], *args: Any, **kwargs: Any) -> Any:
        def convert(t: Tensor) -> Tensor:
            """Show a conv's V as the 4-D weight that it is, which ``channels_last`` requires."""
            return fn(t.flatten(0, 1)).unflatten(0, t.shape[:2]) if t.ndim == 5 else fn(t)

        return super()._apply(convert, *args, **kwargs)

    def _load_from_state_dict(self, state_dict: dict[str, Tensor], prefix: str, *args: Any) -> None:
        if (version := int(state_dict.get(f"{prefix}version", FORMAT_VERSION))) != FORMAT_VERSION:
            raise ValueError(f"The SVF factors have format version {version}. Upgrade mmext.")
        super()._load_from_state_dict(state_dict, prefix, *args)

    def extra_repr(self) -> str:
        return f"shape={tuple(self.shape)}, values={self.S.numel()}"


def compose(u: Tensor, s: Tensor, v: Tensor) -> Tensor:
    """Return the weight U diag(s) V."""
    with torch.autocast(s.device.type, enabled=False):
        return ((u * s[:, None]) @ v.flatten(2)).view(-1, *v.shape[2:])


def factors_in(module: nn.Module) -> dict[str, Factors]:
    """Return the factors in ``module`` by the names of the weights that they stand for."""
    return {n.removesuffix(SUFFIX): m for n, m in module.named_modules() if isinstance(m, Factors)}


def split_state(state: Mapping[str, Tensor]) -> tuple[dict[str, Tensor], dict[str, Stored]]:
    """Return a state dict's plain tensors, and its factors by the names of their weights."""
    plain, factored = dict(state), {}
    for name in (key.removesuffix(f"{SUFFIX}.S") for key in state if key.endswith(f"{SUFFIX}.S")):
        factored[name] = Stored(*(plain.pop(f"{name}{SUFFIX}.{part}") for part in Stored._fields))
    return plain, factored
