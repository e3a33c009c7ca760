"""Reading a ``torch.save`` file so that nothing in it can run code.

torch's own ``weights_only`` reads only pickle protocol 2, and before 2.6 takes no further types.
"""

import argparse
import pickle
import zipfile
from collections import Counter, OrderedDict, defaultdict
from collections.abc import Callable
from pathlib import Path, PurePosixPath, PureWindowsPath
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch

# Trainers store their arguments beside the weights as objects of these packages.
_NOTES = ("addict.", "datetime.", "easydict.", "ml_collections.", "omegaconf.", "typing.", "yacs.")
# mmengine pickles methods of these, and with some of them the object and its optimiser.
_METHOD_OWNERS = ("mmengine.logging.history_buffer.", "mmengine.optim.", "torch.optim.")


class UnsafeError(pickle.UnpicklingError):
    """Its text names what the file holds."""


def restricted_load(path: Path) -> Any:
    """``torch.load`` onto the CPU that builds only tensors and plain values."""
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            # torch would hand such an archive to its interpreter, past the unpickler.
            if any(name.lower().endswith("constants.pkl") for name in archive.namelist()):
                raise UnsafeError("a TorchScript program")
    reader = SimpleNamespace(
        __name__="", Unpickler=_Unpickler, load=lambda *a, **k: _Unpickler(*a, **k).load()
    )
    return torch.load(path, map_location="cpu", pickle_module=reader, weights_only=False)


class History:
    """The values of mmengine's ``HistoryBuffer``, without the methods that it pickles too."""

    def arguments(self) -> list[Any]:
        return [vars(self)[name] for name in ("_log_history", "_count_history", "max_length")]


class Inert:
    """Stands in for an object that nothing reads."""

    def __init__(self, *args: object) -> None:
        pass

    __setstate__ = __setitem__ = append = extend = __init__


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        module = _RENAMED.get(module, module)
        if module == "torch" and isinstance(vars(torch).get(name), torch.dtype):
            return vars(torch)[name]
        if f"{module}.{name}" in _CLASSES:
            return _CLASSES[f"{module}.{name}"]
        if function := _FUNCTIONS.get(f"{module}.{name}"):
            return lambda *args: function(*args)  # a pickle can set attributes of what it gets
        if f"{module}.".startswith(_NOTES + _METHOD_OWNERS):
            return Inert
        raise UnsafeError(f"{module}.{name}")


def _plain_dtype(*args: Any) -> np.dtype:
    dtype = np.dtype(*args)
    if dtype.kind not in "biufU":
        raise UnsafeError(f"numpy.{dtype.name}")
    return dtype


_RENAMED = {
    "__builtin__": "builtins",
    "numpy.core.multiarray": "numpy._core.multiarray",
    "numpy.core.numeric": "numpy._core.numeric",
    "pathlib._local": "pathlib",
}
_CLASSES: dict[str, type] = {
    **{
        f"{kind.__module__}.{kind.__name__}": kind
        for kind in (
            *(bool, bytes, complex, dict, float, frozenset, int, list, set, slice, str, tuple),
            *(Counter, OrderedDict, defaultdict, argparse.Namespace, SimpleNamespace),
            *(np.ndarray, torch.Size, torch.device),
        )
    },
    "builtins.getattr": Inert,
    "builtins.long": int,
    "builtins.range": range,
    "builtins.unicode": str,
    "builtins.xrange": range,
    "mmengine.config.config.Config": Inert,
    "mmengine.config.config.ConfigDict": dict,
    "mmengine.logging.history_buffer.HistoryBuffer": History,
    "torch.torch_version.TorchVersion": str,
}
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "_codecs.encode": lambda text, _: text.encode("latin1"),
    "numpy._core.multiarray._reconstruct": np.zeros(0).__reduce__()[0],  # type: ignore[dict-item]
    "numpy._core.multiarray.scalar": np.int8(0).__reduce__()[0],  # type: ignore[dict-item]
    "numpy._core.numeric._frombuffer": np.zeros(1).__reduce_ex__(5)[0],  # type: ignore[dict-item]
    "numpy.dtype": _plain_dtype,
    "pathlib.PosixPath": PurePosixPath,
    "pathlib.PurePosixPath": PurePosixPath,
    "pathlib.PureWindowsPath": PureWindowsPath,
    "pathlib.WindowsPath": PureWindowsPath,
    "torch._utils._rebuild_parameter": torch._utils._rebuild_parameter,
    "torch._utils._rebuild_parameter_with_state": lambda data, *_: data,
    "torch._utils._rebuild_tensor": torch._utils._rebuild_tensor,
    "torch._utils._rebuild_tensor_v2": torch._utils._rebuild_tensor_v2,
}
