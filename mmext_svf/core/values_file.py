"""A file of the tuned singular values alone.

It holds ``NAME.S`` for each factored weight, and one number for each base tensor, by which another
network is refused. Where the weight leaves singular vectors open, it holds those too, as ``NAME.U``
and ``NAME.V`` at the places ``NAME.open``. Other vectors are fixed up to a sign, which cancels.
"""

from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from mmext.io.checkpoints import StrPath, meta_of, read_checkpoint, write_export
from mmext.io.weights import WeightMismatchError, read_weights, under_prefix, weights_of
from mmext.messages import check_version, name_some
from mmext_svf.core.factors import Stored, compose, split_state

FORMAT_VERSION = 1
_ROUNDING = 16  # in units of eps, with a wide margin


def save_svf(source: nn.Module | StrPath, path: StrPath) -> None:
    """Write the singular values of a model, or of a run's checkpoint or work directory.

    Raises:
        ValueError: If ``path`` is no ``.safetensors`` file, or ``source`` is not tuned by S alone.
    """
    if Path(path).suffix != ".safetensors":
        raise ValueError(f"The name of {path} must end in .safetensors.")
    state = _state_of(source) if isinstance(source, nn.Module) else read_weights(source)
    plain, factored = split_state(state)
    if not factored:
        raise ValueError("No layer is factored: save under SVF, before merging or converting.")
    eps = _eps(factored)
    tensors = {}
    for name, (u, s, v, initial, _) in factored.items():
        lengths = torch.cat([u.cpu().double().norm(dim=1), v.cpu().double().flatten(2).norm(dim=2)])
        if (lengths - 1).abs().max() > _ROUNDING * eps:
            raise ValueError(f"U or V of {name} is trained or not loaded: S alone is not enough.")
        tensors[f"{name}.S"] = s
        if (at := _open_vectors(initial)).any():
            tensors |= {f"{name}.open": at, f"{name}.U": u.mT[at], f"{name}.V": v[at]}
    base = {name: mark for name, (mark, _) in _marks(plain, factored).items()}
    write_export(Path(path).expanduser(), tensors, dict(svf=FORMAT_VERSION, eps=eps, base=base))


def load_svf(module: nn.Module, path: StrPath) -> None:
    """Load what ``save_svf`` wrote into the same pre-trained network, under the same ``apply_svf``.

    The values of a whole segmentor also load into its ``backbone`` alone.

    Raises:
        ValueError: If the layers or the base weights differ. Nothing changes.
    """
    file = read_checkpoint(path)
    meta = meta_of(file)
    if "svf" not in meta:
        raise ValueError(f"{path} was not written by save_svf.")
    check_version(meta["svf"], FORMAT_VERSION, path)
    plain, factored = split_state(_state_of(module))
    tensors, base = file["state_dict"], meta["base"]
    if under_prefix(tensors, "backbone.") and not any(n.startswith("backbone.") for n in factored):
        tensors, base = under_prefix(tensors, "backbone."), under_prefix(base, "backbone.")

    saved = {(key[:-2], s.shape) for key, s in tensors.items() if key.endswith(".S")}
    if odd := saved ^ {(name, factors.S.shape) for name, factors in factored.items()}:
        raise WeightMismatchError(
            f"{path} and this model differ in the layers under SVF: "
            f"{name_some(sorted({name for name, _ in odd}))}. Call apply_svf as for the saved one."
        )
    eps = max(meta["eps"], _eps(factored))
    marks = _marks(plain, factored)
    same = {
        name
        for name, (mark, norm) in marks.items()
        if name in base and abs(mark - base[name]) <= _ROUNDING * eps * norm
    }
    if other := [name for name in marks | base if name not in same]:
        raise WeightMismatchError(
            f"{path} was tuned beside other weights than this model's: {name_some(other)}. "
            "Load those first, or leave a segmentor's head out by passing its backbone."
        )
    for name, (u, s, v, *_) in factored.items():
        s.copy_(tensors[f"{name}.S"])
        if (at := tensors.get(f"{name}.open")) is not None:
            u.mT[at], v[at] = tensors[f"{name}.U"].to(u), tensors[f"{name}.V"].to(v)


def _state_of(module: nn.Module) -> dict[str, Tensor]:
    """The module's own tensors, under the same names whether or not it is compiled or in DDP."""
    return weights_of(module.state_dict(), type(module).__name__)


def _eps(factored: dict[str, Stored]) -> float:
    """At least float32's, since a model in float64 may have been factored before it was widened."""
    dtypes = {torch.float32, *(factors.S.dtype for factors in factored.values())}
    return max(torch.finfo(dtype).eps for dtype in dtypes)


def _open_vectors(values: Tensor) -> Tensor:
    """Mark the (G, R) singular values that repeat or vanish, as far as an SVD can tell."""
    values = values.cpu().double()
    near_next = values - F.pad(values[:, 1:], (0, 1)) <= 1e-6 * values + 1e-10 * values[:, :1]
    return near_next | F.pad(near_next[:, :-1], (1, 0))


def _marks(plain: dict[str, Tensor], factored: dict[str, Stored]) -> dict[str, tuple[float, float]]:
    """Return each base tensor's projection on fixed noise, and its norm.

    A hash would not do, since a rebuilt weight is rounded differently on each machine.
    """

    def mark(tensor: Tensor) -> tuple[float, float]:
        values = tensor.cpu().double().flatten().nan_to_num(0, 0, 0)
        noise = np.random.RandomState(0).standard_normal(len(values))  # NumPy never changes it
        return float(values @ torch.from_numpy(noise)), float(values.norm())

    return {name: mark(t) for name, t in plain.items() if t.is_floating_point()} | {
        name: mark(compose(*(part.cpu().double() for part in (f.U, f.initial, f.V))))
        for name, f in factored.items()
    }
