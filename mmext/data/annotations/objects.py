"""What every annotation format is read into."""

import unicodedata
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from mmext.data.annotations.shapes import Box, Outline

BACKGROUND = "_background_"
IGNORED = "__ignore__"
"""LabelMe's names for regions that belong to no class."""

_MALFORMED = (ArithmeticError, AttributeError, LookupError, TypeError, ValueError)
"""What picking apart a record raises when it has a wrong or missing field."""


@dataclass(slots=True)
class Instance:
    """One object, in pixels of the upright image.

    Attributes:
        name: Its class.
        box: Left, top, right and bottom, within the image.
        outline: Its mask in COCO's form, if it has more than a box.
        area: Of the outline, or else of the box.
        crowd: It marks a region of many objects, which is neither trained on nor scored.
        attributes: Whatever else the file says about it, such as ``track_id``.
    """

    name: str
    box: Box
    outline: Outline | None = None
    area: float = 0.0
    crowd: bool = False
    attributes: dict[str, Any] | None = None


@dataclass(slots=True)
class AnnotatedImage:
    """An image and its objects.

    Attributes:
        source: The file that annotates it.
        id: Its number in a COCO file.
        attributes: Whatever else the file says about it, such as ``video_id``.
        layered: Later objects were drawn over earlier ones, and ``BACKGROUND`` and ``IGNORED``
            regions may be among them.
        faults: A sentence for each object that cannot be used.
    """

    path: str
    source: str
    width: int = 0
    height: int = 0
    instances: list[Instance] = field(default_factory=list)
    id: int | None = None
    attributes: dict[str, Any] | None = None
    layered: bool = False
    faults: list[str] = field(default_factory=list)

    @property
    def objects(self) -> list[Instance]:
        """The instances that belong to a class."""
        return [found for found in self.instances if found.name not in (BACKGROUND, IGNORED)]

    @contextmanager
    def reading(self, what: str) -> Iterator[None]:
        """Note a malformed record among ``faults``, so that the rest of the file is still read."""
        try:
            yield
        except _MALFORMED as error:
            self.faults.append(f"{self.source}, {what}: {_explain(error)}")


@dataclass
class Annotations:
    """Annotated images.

    Attributes:
        classes: In the files' order, or sorted where they have none.
        category_ids: A COCO file's number for each of its categories.
        held_out: The images were picked from undivided data for validation.
    """

    classes: list[str]
    images: list[AnnotatedImage]
    category_ids: dict[str, int] = field(default_factory=dict)
    held_out: bool = False


def class_name(text: object) -> str:
    """Return a name in one spelling, whichever system and keyboard it was typed on."""
    if text is None or not (words := str(text).split()):
        raise ValueError("a class has no name")
    return unicodedata.normalize("NFC", " ".join(words))


def spelling(name: str) -> str:
    """Return what is left of a class's name without case and such. Names that share it clash."""
    return unicodedata.normalize("NFKC", name).casefold().rstrip(".")


@contextmanager
def parsing(path: Path, syntax: type[Exception] = ValueError) -> Iterator[None]:
    """Name the file if it has a wrong or missing field, or its parser raises ``syntax``."""
    try:
        yield
    except (syntax, *_MALFORMED) as error:
        raise ValueError(f"Cannot read {path}: {_explain(error)}") from None


def _explain(error: Exception) -> str:
    text = f"it has no {error}" if isinstance(error, KeyError) else str(error)
    return f"{text.rstrip('.')}."
