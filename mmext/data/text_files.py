"""Reading the small text files that come with a data set."""

from pathlib import Path


def read_text(path: Path) -> str:
    """Return the text of a UTF-8 file.

    Raises:
        ValueError: Naming the file, if it has another encoding.
    """
    try:
        return path.read_text("utf-8-sig")
    except UnicodeDecodeError:
        raise ValueError(f"{path} is not UTF-8 text. Save it with that encoding.") from None


def read_lines(path: Path) -> list[str]:
    """Return the lines of a file that are not blank, without the spaces around them."""
    return [line.strip() for line in read_text(path).splitlines() if line.strip()]
