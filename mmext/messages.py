"""Wording that error and log messages share."""

from collections.abc import Collection


def name_some(names: Collection[str], limit: int = 8) -> str:
    """Name the first few and count the rest."""
    rest = f" and {len(names) - limit} more" if len(names) > limit else ""
    return ", ".join(list(names)[:limit]) + rest
