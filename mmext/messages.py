"""Wording that error and log messages share."""

from collections.abc import Collection


class StackError(RuntimeError):
    """Not an ImportError, which mmengine's ``custom_imports`` would bury under its own advice."""


class ManyProblems(ValueError):
    """Shows the first few of ``problems``. ``mmext check`` prints them all."""

    def __init__(self, problems: list[str]) -> None:
        rest = [f"'mmext check' lists {len(problems) - 5} more."] * (len(problems) > 5)
        super().__init__("\n".join(problems[:5] + rest))
        self.problems = problems


class Unlabelled(ValueError):
    """The data has no labels to score against. Training that needs none is unaffected."""


def name_some(names: Collection[str], limit: int = 8) -> str:
    """Name the first few and count the rest."""
    rest = f" and {len(names) - limit} more" if len(names) > limit else ""
    return ", ".join(list(names)[:limit]) + rest


def first_line(error: BaseException) -> str:
    """Shorten an error to a reason that fits into a sentence. A compiler's run over many lines."""
    lines = [line.strip() for line in str(error).splitlines() if line.strip()] or [repr(error)]
    return " ".join(lines[: 1 + lines[0].endswith(":")])


def check_version(version: int, newest: int, source: object) -> None:
    """Refuse what a later release has stored."""
    if version > newest:
        raise ValueError(f"{source} has format version {version}. Upgrade mmext.")
