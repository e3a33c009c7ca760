"""Reading ``--cfg-options``, and a config with them."""

import os
import re
from argparse import ArgumentParser, Namespace
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from mmengine import Config, DictAction

from mmext.engine.printable import PrintableConfig
from mmext.engine.settings import NAME_LISTS

_INFINITY = re.compile(r"float\(['\"]?([+-]?inf)['\"]?\)")
_PATHS = re.compile(r"(base_)?checkpoint|\w+_(dir|file|from|root)")


def parse_overrides(pairs: Sequence[str]) -> dict[str, Any]:
    """Read ``KEY=VALUE`` pairs as mmengine does, but leave paths and names as they are.

    mmengine would drop their spaces, and read a folder ``2024_01`` or a class ``007`` as a number.
    """
    overrides = {}
    for pair in pairs:
        key, equals, text = pair.partition("=")
        if not (key and equals):
            raise ValueError(f"--cfg-options takes KEY=VALUE pairs; got '{pair}'.")
        name = key.rpartition(".")[2]
        if text != "None" and _PATHS.fullmatch(name):
            overrides[key] = text.strip("'\"")
        elif text != "None" and name in NAME_LISTS and not os.path.isfile(text):
            names = text.strip("'\"")
            names = names[1:-1] if names[:1] + names[-1:] in ("()", "[]") else names
            overrides[key] = [name.strip(" '\"") for name in names.split(",") if name.strip()]
        else:
            overrides[key] = (
                DictAction._parse_iterable(_INFINITY.sub(r"\1", text)) if _is_value(text) else text
            )
    return overrides


def _is_value(text: str) -> bool:
    """Whether it is anything but plain text with spaces in it."""
    return " " not in text.strip() or "," in text or text.strip()[:1] in "(['\""


class OverridesAction(DictAction):
    """``parse_overrides`` for the toolboxes' scripts. A repeated flag adds to the first."""

    def __call__(
        self, parser: ArgumentParser, namespace: Namespace, values: Any, option_string: Any = None
    ) -> None:
        earlier = getattr(namespace, self.dest, None) or {}
        setattr(namespace, self.dest, {**earlier, **parse_overrides(values)})


def with_overrides(
    source: str | Path | dict[str, Any], overrides: Mapping[str, Any] | None = None
) -> Config:
    """Return a config file, or values that were read already, with ``overrides`` merged in."""
    cfg = PrintableConfig.copy_of(source if isinstance(source, dict) else Config.fromfile(source))
    try:
        cfg.merge_from_dict(dict(overrides or {}))
    except (KeyError, TypeError, AttributeError) as error:
        raise ValueError(
            f"--cfg-options names a section that the config lacks or switches off: {error}"
        ) from None
    return cfg
