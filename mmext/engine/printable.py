"""A config whose text can be read back."""

import copy
import math
from typing import Any

from mmengine import Config


class PrintableConfig(Config):
    """mmengine prints an infinite float as ``inf``, which is no Python name."""

    @classmethod
    def copy_of(cls, cfg: Config | dict[str, Any]) -> "PrintableConfig":
        own = cls()
        own.__dict__.update(vars(copy.deepcopy(cfg if isinstance(cfg, Config) else Config(cfg))))
        return own

    @property
    def pretty_text(self) -> str:
        """Laying it out takes about a second, and a run asks at its start and at every save."""
        values = self.to_dict()
        if self.__dict__.get("_printed", ("",))[0] != repr(values):
            self.__dict__["_printed"] = repr(values), Config(_spelt_out(values)).pretty_text
        return self.__dict__["_printed"][1]


class _FloatCall(float):
    def __str__(self) -> str:
        return f"float('{float(self)}')"


def _spelt_out(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _spelt_out(child) for key, child in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(map(_spelt_out, value))
    return _FloatCall(value) if isinstance(value, float) and not math.isfinite(value) else value
