"""Reading ``--cfg-options``, and a config with them."""

import re
from argparse import ArgumentParser, Namespace
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from mmengine import Config, DictAction

from mmext.engine.printable import PrintableConfig

_SPACE = "\0"


def parse_overrides(pairs: Sequence[str]) -> dict[str, Any]:
    """Read ``KEY=VALUE`` pairs as mmengine does, but keep the spaces inside names and paths."""
    overrides = {}
    for pair in pairs:
        key, equals, text = pair.partition("=")
        if not (key and equals):
            raise ValueError(f"--cfg-options takes KEY=VALUE pairs; got '{pair}'.")
        text = re.sub(r"float\(['\"]?([+-]?inf)['\"]?\)", r"\1", text)
        if "," in text or text.strip()[:1] in "([":
            text = re.sub(r" *([,()\[\]]) *", r"\1", text)
        overrides[key] = _with_spaces(DictAction._parse_iterable(text.strip().replace(" ", _SPACE)))
    return overrides


def _with_spaces(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return type(value)(map(_with_spaces, value))
    return value.replace(_SPACE, " ") if isinstance(value, str) else value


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
