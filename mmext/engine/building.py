"""Building an inferencer's model through the toolboxes' registries."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from importlib import import_module
from pathlib import Path
from typing import Any

from mmengine import ConfigDict
from mmengine.dataset import default_collate
from mmengine.registry import MODELS, TRANSFORMS, DefaultScope, Registry

from mmext.backbones.declared import declared_backbone
from mmext.config.vetting import check_type
from mmext.engine.options import check_options
from mmext.engine.overrides import with_overrides
from mmext.engine.patches import looking_up_with
from mmext.engine.registries import registered
from mmext.engine.settings import resolve, settle_values
from mmext.engine.start import Start
from mmext.inference import Builder
from mmext.io.checkpoints import StrPath

_REGISTRIES = dict(model=MODELS, pipeline=TRANSFORMS)


class ToolboxBuilder(Builder):
    """It leaves the default scope alone, so those of several toolboxes can share a process."""

    @staticmethod
    def read(path: StrPath, overrides: Mapping[str, Any], checkpoint: Any) -> dict[str, Any]:
        resolve(cfg := with_overrides(Path(path), overrides), Start(checkpoint=checkpoint).config())
        return cfg.to_dict()

    def overridden(
        self, cfg: dict[str, Any], overrides: Mapping[str, Any], read: Sequence[str]
    ) -> dict[str, Any]:
        check_options(changed := with_overrides(cfg, overrides), cfg)
        settle_values(changed)
        return changed.to_dict()

    def kind(self, name: Any, scope: str, role: str = "model") -> Any:
        if self.trusted and not isinstance(name, str):
            return name
        # A checkpoint's own imports are never run, and a backbone may be another plugin's.
        if "." in str(name) and (borrowed := declared_backbone(str(name))):
            import_module(f"{borrowed.__module__.partition('.')[0]}.plugin")
        return registered(_REGISTRIES[role], name, scope)

    @contextmanager
    def building(self) -> Iterator[None]:
        vetting = nullcontext() if self.trusted else looking_up_with(_vetted_look_up)
        with DefaultScope.overwrite_default_scope(self.scope), vetting:
            yield

    def build(self, section: Any, role: str = "model") -> Any:
        if isinstance(section, Mapping):
            self._kind_of(section, role)
        return _REGISTRIES[role].build(ConfigDict(section=section).section)

    def collate(self, samples: list[Any]) -> Any:
        return default_collate(samples)


Builder.through_toolboxes = ToolboxBuilder


def _vetted_look_up(registry: Registry, name: str) -> Any:
    """The classes of a vetted section may take any text for a type's name."""
    kind = registered(registry.root, name, registry.scope)
    check_type(kind, name, "type")
    return kind
