"""What a checkpoint may hold beside tensors and plain values. None of it can run code."""

import argparse
import pickle
from typing import Any

import numpy as np


class _Inert:
    def __init__(self, *args: object) -> None:
        pass


def allowed_globals() -> dict[str, Any]:
    """Return what training runs store beside their weights, by the names that files use."""
    rebuilders = dict(_reconstruct=np.zeros(0).__reduce__()[0], scalar=np.int8(0).__reduce__()[0])
    allowed: dict[str, Any] = {
        # NumPy 1 and 2 write different names, and torch keeps one name for each object.
        f"numpy.{core}.multiarray.{name}": _distinct(function)
        for core in ("core", "_core")
        for name, function in rebuilders.items()
    }
    kinds = {type(np.dtype(code)) for code in "?bBhHiIlLqQefdU"}
    allowed |= {f"numpy.dtypes.{kind.__name__}": kind for kind in kinds}
    allowed |= {
        "argparse.Namespace": argparse.Namespace,
        "builtins.getattr": _Inert,
        "mmengine.logging.history_buffer.HistoryBuffer": History,
        "numpy.dtype": _plain_dtype,
        "numpy.ndarray": np.ndarray,
    }
    return allowed


class History:
    """The values of mmengine's ``HistoryBuffer``, without the methods that it pickles too."""

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.arguments = state["_log_history"], state["_count_history"], state["max_length"]


def _distinct(function: Any) -> Any:
    return lambda *args: function(*args)


def _plain_dtype(*args: Any) -> np.dtype:
    dtype = np.dtype(*args)
    if dtype.kind not in "biufU":
        raise pickle.UnpicklingError(f"Unsupported global: GLOBAL numpy.{dtype.name}")
    return dtype
