"""Reading ``--cfg-options``."""

import os
import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from mmext.config.linked import NAME_LISTS

_INFINITY = re.compile(r"float\(['\"]?([+-]?inf)['\"]?\)")
_PATHS = re.compile(r"(base_)?checkpoint|\w+_(dir|file|from|root)")


def parse_overrides(pairs: Sequence[str]) -> dict[str, Any]:
    """Read ``KEY=VALUE`` pairs as mmengine does, but leave paths and names as they are.

    mmengine would drop their spaces, and read a folder ``2024_01`` or a class ``007`` as a number.
    """
    overrides: dict[str, Any] = {}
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
            overrides[key] = _value(_INFINITY.sub(r"\1", text)) if _is_value(text) else text
    return overrides


def _is_value(text: str) -> bool:
    """Whether it is anything but plain text with spaces in it."""
    return " " not in text.strip() or "," in text or text.strip()[:1] in "(['\""


def _value(text: str) -> Any:
    """Read numbers, truth values, None, and lists and tuples of them and of bare words."""
    text = text.strip("'\"").replace(" ", "")
    brackets = text[:1] + text[-1:]
    if brackets in ("()", "[]") or "," in text:
        values = map(_value, _entries(text[1:-1] if brackets in ("()", "[]") else text))
        return tuple(values) if brackets == "()" else list(values)
    for number in (int, float):
        with suppress(ValueError):
            return number(text)
    return None if text == "None" else {"true": True, "false": False}.get(text.lower(), text)


def _entries(text: str) -> list[str]:
    """Split at the commas outside brackets."""
    entries, start, depth = [], 0, 0
    for i, char in enumerate(text):
        depth += (char in "([") - (char in ")]")
        if char == "," and not depth:
            entries.append(text[start:i])
            start = i + 1
    if depth or (entries == [] and "," in text and text[0] + text[-1] not in ("()", "[]")):
        raise ValueError(f"--cfg-options has misplaced brackets in '{text}'.")
    return entries + [text[start:]] * (start < len(text))
