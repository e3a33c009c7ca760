"""Editing one image at a time. Every edit is saved before it shows."""

import uuid
from collections import deque
from dataclasses import dataclass, field
from functools import lru_cache

import numpy as np

from mmext_app.studio.library import Library
from mmext_app.studio.marks import Finder, Mark, marked
from mmext_app.studio.project import Content, Label, Labels, Project
from mmext_app.studio.ranking import Ranking

_UNDO_STEPS = 200
_SHEETS = 1000  # another tab may still show an early one
_DECODED = 3  # images


@dataclass(frozen=True)
class Sheet:
    """An image as one tab has opened it.

    Attributes:
        suggestion: What was predicted when it was opened. An edit starts from just that.
        presence: Of each class by its name, if there was a prediction.
        ticket: By which that tab names it, so that an edit applies to what the user saw.
    """

    name: str
    stamp: str
    suggestion: Label
    presence: dict[str, float]
    ticket: str = field(default_factory=lambda: uuid.uuid4().hex)


class Editor:
    """One thread may use it at a time. What cannot be done raises ``ValueError``.

    Attributes:
        last: The image that was opened last.
    """

    def __init__(
        self, library: Library, project: Project, ranking: Ranking, finder: Finder
    ) -> None:
        self._library, self._project, self._ranking = library, project, ranking
        self._finder = finder
        self.last: str | None = None
        self._sheets: deque[Sheet] = deque(maxlen=_SHEETS)
        self._decoded = lru_cache(_DECODED)(lambda name, *_: library.read(name))
        self._history: deque[tuple[Labels, str | None]] = deque(maxlen=_UNDO_STEPS)
        self._skipped: list[str] = []

    def open(self, name: str) -> Sheet:
        """Read an image and, unless it is labelled, predict its masks."""
        self.last, labels = name, self._project.labels
        stamp, image = self._library.stamp(name), self.image(name)
        content = Content.of(self._library.folder, [name])[name]
        if name in labels.images and labels.images[name].content != content:
            self._project.save(labels := labels.matched(self._library.folder))
        values, presence = np.zeros(image.shape[:2], np.uint8), {}
        aside = labels.set_aside.get(name)
        if aside and aside.masks and (aside.height, aside.width) == values.shape:
            values = aside.painted(labels.classes)  # perhaps only the file's tags have changed
        elif name not in labels.images and labels.shown:
            with self._ranking.foreground() as predictions:
                result = predictions.segment(image, self._project.threshold)
            values = result.labels
            presence = dict(zip(labels.shown, result.presence.tolist(), strict=True))
        sheet = Sheet(name, stamp, Label.of(values, labels.classes, content), presence)
        self._sheets.appendleft(sheet)
        return sheet

    def sheet(self, ticket: str) -> Sheet:
        """Return a sheet for editing, unless what it showed is out of date."""
        if not (sheet := next((sheet for sheet in self._sheets if sheet.ticket == ticket), None)):
            raise ValueError("No image is open. Pick one.")
        if sheet.stamp != self._library.stamp(sheet.name):
            raise ValueError(f"{sheet.name} has changed on the disk. Reload the page.")
        for name in sheet.suggestion.masks:
            self.checked_class(name)
        return sheet

    def image(self, name: str) -> np.ndarray:
        return self._decoded(name, self._library.stamp(name), self._library.reader.rendering)

    def values(self, sheet: Sheet) -> np.ndarray:
        """Return the label map that the sheet shows."""
        labels = self._project.labels
        return labels.images.get(sheet.name, sheet.suggestion).painted(labels.classes)

    def mark(self, sheet: Sheet, mark: Mark, class_name: str | None) -> None:
        value, before = 0 if mark.erases else self._value_of(class_name), self.values(sheet)
        after = marked(before, self.image(sheet.name), mark, value, self._finder)
        if not np.array_equal(before, after):
            self._label(sheet, after)

    def accept(self, sheet: Sheet) -> None:
        """Make the masks that the image shows an example."""
        if sheet.name not in self._project.labels.images:
            if not (sheet.presence or sheet.suggestion.masks):
                raise ValueError("There is no mask to accept yet. Mark an object first.")
            self._label(sheet, self.values(sheet))

    def clear(self, sheet: Sheet, class_name: str | None = None) -> None:
        """Say that an image does not show a class, or by default any."""
        values = self.values(sheet)
        values[values == self._value_of(class_name) if class_name else ...] = 0
        self._label(sheet, values)

    def unlabel(self, name: str) -> None:
        self.commit(self._project.labels.with_label(name, None), name)

    def skip(self, name: str) -> None:
        """Put an image at the end of those to review, until the next start."""
        self._skipped = [*(other for other in self._skipped if other != name), name]

    def to_review(self) -> list[str]:
        """Return the unlabelled images, the least certain first."""
        with self._ranking.foreground():
            names = self._ranking.least_certain()
        places = {name: place for place, name in enumerate(self._skipped)}
        return sorted(names, key=lambda name: places.get(name, -1))

    def commit(self, labels: Labels, name: str | None = None) -> None:
        """Save an edit that can be undone. ``name`` is the image that it concerns."""
        before = self._project.labels
        self._project.save(labels)
        self._history.append((before, name))

    def undo(self) -> str | None:
        """Take back the last edit, and return the image that it concerned."""
        if not self._history:
            raise ValueError("There is nothing to undo.")
        labels, name = self._history[-1]
        self.adopt(labels)
        self._history.pop()
        return name

    def adopt(self, labels: Labels) -> None:
        """Save labels whose files may have been changed or renamed meanwhile."""
        folder = self._library.folder
        self._project.save(labels.matched(folder).followed(folder, self._library.names))

    def checked_class(self, name: str | None) -> str:
        classes = self._project.labels.classes
        if name is None or name not in classes:  # another tab may have renamed it
            raise ValueError(
                "The classes have changed. Reload the page." if classes else "Add a class first."
            )
        return name

    def _value_of(self, class_name: str | None) -> int:
        return self._project.labels.classes.index(self.checked_class(class_name)) + 1

    def _label(self, sheet: Sheet, values: np.ndarray) -> None:
        labels = self._project.labels
        label = Label.of(values, labels.classes, sheet.suggestion.content)
        self.commit(labels.with_label(sheet.name, label), sheet.name)
