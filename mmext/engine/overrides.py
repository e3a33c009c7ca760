"""``--cfg-options`` in mmengine's configs and in the toolboxes' scripts."""

from argparse import ArgumentParser, Namespace
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from mmengine import Config, DictAction

from mmext.config.overrides import parse_overrides
from mmext.engine.printable import PrintableConfig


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
