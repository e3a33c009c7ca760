"""Building a config's sections from plain classes, so that inference needs no toolbox."""

import copy
import inspect
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pkgutil import resolve_name
from typing import Any, ClassVar

from torch import nn
from torch.utils.data import default_collate

from mmext.backbones.blank import blank_weights
from mmext.backbones.channels import with_channels
from mmext.backbones.declared import declared_backbone
from mmext.config.linked import spread_linked
from mmext.config.sections import TOOLBOXES, entry_at
from mmext.config.vetting import vetted
from mmext.data.rendering import OPTIONS


class NeedsToolbox(Exception):
    """Its text names the setting that the plain classes do not cover."""


@dataclass(frozen=True)
class Builder:
    """Builds exactly what the toolboxes would, or else raises ``NeedsToolbox`` or ``TypeError``.

    Attributes:
        scope: The toolbox whose type names the config uses.
        types: For each such name, its plain class, or where to import that from.
        trusted: Whether the config is the user's own, and so needs no vetting.
        through_toolboxes: The subclass that the engine provides, once a plugin is registered.
    """

    through_toolboxes: ClassVar[Any] = None

    scope: str
    types: Mapping[str, Callable[..., Any] | str]
    trusted: bool

    def overridden(
        self, cfg: dict[str, Any], overrides: Mapping[str, Any], read: Sequence[str]
    ) -> dict[str, Any]:
        """Return a stored config with changes to its variables, or to the sections ``read``.

        Only the toolboxes' classes can tell whether any other override is a slip.
        """
        cfg = copy.deepcopy(cfg)
        for path, value in overrides.items():
            parent, _, key = path.rpartition(".")
            section = entry_at(cfg, parent)
            if not isinstance(section, dict) or isinstance(value, dict):
                is_known = False
            elif f"{parent}.".startswith(tuple(f"{start}." for start in read)):
                is_known = key in section or self._takes(section, key)
            else:
                is_known = path in (*OPTIONS, *cfg.get("linked", ()))
            if not is_known:
                raise NeedsToolbox(f"{path} is no option that inference is known to have")
            section[key] = value
        spread_linked(cfg, overrides)
        return cfg

    def safe(self, section: Any, path: str) -> Any:
        """Return a copy of the ``model`` or the ``pipeline`` that is safe to build."""
        if self.trusted:
            return copy.deepcopy(section)
        return vetted(section, lambda name, scope: self.kind(name, scope, path), self.scope, path)

    def kind(self, name: object, scope: str, role: str = "model") -> Any:
        """Return the class that a type names, in the ``model`` or in the ``pipeline``."""
        if name is None:
            return None
        own = self.types.get(str(name)) if scope == self.scope else None
        if own is None and (str(name).rpartition(".")[0] or scope) in TOOLBOXES:
            own = declared_backbone(str(name))
        if own is None:
            raise NeedsToolbox(f"The {role} has a {name}")
        return resolve_name(own) if isinstance(own, str) else own

    def building(self) -> AbstractContextManager[Any]:
        """The context in which to build. A strict load of all weights must follow."""
        return blank_weights()

    def build(self, section: Any, role: str = "model") -> Any:
        if isinstance(section, list | tuple):
            return nn.Sequential(*map(self.build, section))
        arguments = {k: v for k, v in section.items() if k not in ("type", "_scope_")}
        return self._kind_of(section, role)(**arguments)

    def after(self, backbone: nn.Module, section: Any, every: bool = False) -> Any:
        """Build a neck or a head; see ``with_channels``."""
        if isinstance(section, Mapping):
            section = with_channels(section, self._kind_of(section), backbone, every)
        return self.build(section)

    def collate(self, samples: list[Any]) -> Any:
        return default_collate(samples)

    def _kind_of(self, section: Mapping[str, Any], role: str = "model") -> Any:
        return self.kind(section.get("type"), section.get("_scope_", self.scope), role)

    def _takes(self, section: dict[str, Any], key: str) -> bool:
        """A class that takes any keyword hands it on to one that refuses a slip."""
        kind = self._kind_of(section)
        wanted = inspect.signature(kind).parameters if kind else {}
        return key in wanted or any(p.kind is p.VAR_KEYWORD for p in wanted.values())
