"""Refusing the options that nothing would read, by naming the nearest that something does."""

import re
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from difflib import get_close_matches
from typing import Any

from mmengine import Config

from mmext.config.files import ConfigFile, config_files
from mmext.config.sections import joined, leaves, scoped_sections
from mmext.engine.accepted_keys import SETTINGS, accepted_keys
from mmext.engine.option_names import refuse_option
from mmext.engine.patches import overrides_of

# These resemble the settings `size` and `tta_pipeline`, and are in the dumps of many configs.
_USUAL_HELPERS = ("pipeline", "resize", "test_pipeline", "train_pipeline", "val_pipeline")
# Read on the way to a class, or added by the toolboxes' scripts.
_READ_BY_BUILDERS = {
    "_delete_",
    "_scope_",
    "convert_to_iter_based",
    "keep_results",
    "priority",
    "type",
}


def check_options(cfg: Config, earlier: Mapping[str, Any] | None = None) -> None:
    """Refuse a key that would be passed over in silence, or that is a slip for another.

    Any other unknown argument is its class's to refuse; see ``naming_unknown_arguments``.

    Args:
        earlier: The config that a checkpoint carries. Its run has lived with what that holds.

    Raises:
        ValueError: Naming the key and the nearest real ones.
    """
    settings = [*SETTINGS, *cfg.get("linked", ())]
    accepted, values = accepted_keys(cfg), dict(leaves(cfg.to_dict()))
    old = dict(leaves(dict(earlier or {})))
    places = [joined(path, key) for path, own in accepted.items() for key in sorted(own.keys)]
    places = list(dict.fromkeys([*(p for p in values if p.partition(".")[0] in SETTINGS), *places]))
    files = config_files(cfg.filename)

    def is_new(path: str) -> bool:
        below = (p for p in values if p == path or p.startswith(f"{path}."))
        return any(p not in old or old[p] != values[p] for p in below)

    for key in (key for key in cfg if key not in settings and key[0] != "_" and is_new(key)):
        namesakes = [p for p in places if p.endswith(f".{key}") and not p.startswith("linked.")]
        slips = [] if key in _USUAL_HELPERS else get_close_matches(key, settings, 1, 0.8)
        is_copied = any(values.get(place, ...) == cfg[key] for place in namesakes)
        is_misplaced = namesakes and not is_copied and not isinstance(cfg[key], dict | list | tuple)
        if _is_idle(key, cfg, files, bool(slips or is_misplaced)):
            refuse_option(key, slips or namesakes or _nearest(key, [*settings, *places]))
    for path, own in accepted.items():
        for key in (str(key) for key in own.section if key not in own.keys | _READ_BY_BUILDERS):
            slips = get_close_matches(key, own.keys, 1, 0.8)
            if (slips or own.closed) and is_new(joined(path, key)):
                nearby = [p for p in places if p.startswith(f"{path}.") and p != joined(path, key)]
                refuse_option(joined(path, key), _nearest(slips[0] if slips else key, nearby))
    hooks = {name: hook for name, hook in cfg.get("default_hooks", {}).items() if hook is not None}
    for name in (
        name for name, hook in hooks.items() if isinstance(hook, dict) and "type" not in hook
    ):
        refuse_option(
            f"default_hooks.{name}",
            _nearest(name, [f"default_hooks.{n}" for n in hooks if n != name]),
        )
    if (scaling := cfg.get("auto_scale_lr") or {}).get(
        "enable"
    ) and "base_batch_size" not in scaling:
        raise ValueError(
            "auto_scale_lr needs base_batch_size: the batch size that the learning rate suits."
        )


@contextmanager
def naming_unknown_arguments(cfg: Config) -> Iterator[None]:
    """Turn a class's ``TypeError`` about an argument from ``cfg`` into a message with its path."""
    try:
        yield
    except TypeError as error:
        match = re.search(r"unexpected keyword argument '(\w+)'", str(error))
        found = scoped_sections({key: cfg[key] for key in SETTINGS if key in cfg})
        paths = [
            joined(path, match[1]) for path, section, _ in found if match and match[1] in section
        ]
        if not (match and paths):
            raise
        places = [joined(path, key) for path, own in accepted_keys(cfg).items() for key in own.keys]
        given = [path for path in paths if path in overrides_of(cfg) or path not in places]
        refuse_option((given or paths)[0], _nearest(match[1], sorted(set(places) - set(paths))))


def _is_idle(key: str, cfg: Config, files: list[ConfigFile], looks_like_setting: bool) -> bool:
    """Whether a top-level key that the runner does not read is more than a file's own variable."""
    if any(path.partition(".")[0] == key for path in overrides_of(cfg)):
        return True
    writers = [i for i, file in enumerate(files) if key in file.assigned]
    if writers and files[writers[0]].inherits:
        if any(key in file.mentioned for file in files[: writers[0] + 1]):
            return False
        # A base may offer a section of its own that only some of its children take.
        return writers[0] == 0 or len(writers) > 1 or not isinstance(cfg[key], dict | list | tuple)
    return looks_like_setting and not any(key in file.mentioned for file in files)


def _nearest(key: str, places: Collection[str]) -> list[str]:
    known = {place.rpartition(".")[2] for place in places}
    shortened = [name for name in known if len(name) > 5 and key.startswith(name)]
    names = get_close_matches(key, shortened or known, 1, 0.5)
    return sorted((p for p in places if p.rpartition(".")[2] in names), key=len)
