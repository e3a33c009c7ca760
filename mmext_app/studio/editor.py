"""Editing one image at a time. Every edit is saved before it shows."""

from collections import deque
from dataclasses import dataclass

import numpy as np

from mmext.data.digests import file_digests
from mmext_app.studio.library import Library
from mmext_app.studio.marks import Finder, Mark, marked
from mmext_app.studio.project import Label, Labels, Project
from mmext_app.studio.ranking import Ranking

_UNDO_STEPS = 200
_OPEN_SHEETS = 3  # for several tabs


@dataclass(frozen=True)
class Sheet:
    """An image that is open.

    Attributes:
        suggestion: What was predicted when it was opened. An edit starts from just that.
        presence: Of each class by its name, if there was a prediction.
    """

    name: str
    image: np.ndarray
    stamp: str
    suggestion: Label
    presence: dict[str, float]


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
        self._sheets: deque[Sheet] = deque(maxlen=_OPEN_SHEETS)
        self._history: deque[tuple[Labels, str | None]] = deque(maxlen=_UNDO_STEPS)
        self._skipped: list[str] = []

    def open(self, name: str) -> Sheet:
        """Read an image and, unless it is labelled, predict its masks."""
        self.last, labels = name, self._project.labels
        stamp, image = self._library.stamp(name), self._library.read(name)
        (digest,) = file_digests([self._library.folder / name])
        if name in labels.images and labels.images[name].digest != digest:
            self._project.save(labels := labels.matched(self._library.folder))
        values, presence = np.zeros(image.shape[:2], np.uint8), {}
        if (aside := labels.set_aside.get(name)) and (aside.height, aside.width) == values.shape:
            values = aside.painted(labels.classes)  # perhaps only the file's tags have changed
        elif name not in labels.images and labels.shown:
            with self._ranking.foreground() as predictions:
                result = predictions.segment(image, self._project.threshold)
            values = result.labels
            presence = dict(zip(labels.shown, result.presence.tolist(), strict=True))
        sheet = Sheet(name, image, stamp, Label.of(values, labels.classes, digest), presence)
        self._sheets.appendleft(sheet)
        return sheet

    def values(self, sheet: Sheet) -> np.ndarray:
        """Return the label map that the sheet shows."""
        labels = self._project.labels
        return labels.images.get(sheet.name, sheet.suggestion).painted(labels.classes)

    def mark(self, name: str, mark: Mark, class_name: str | None) -> Sheet:
        value, sheet = 0 if mark.erases else self._value_of(class_name), self._sheet(name)
        before = self.values(sheet)
        after = marked(before, sheet.image, mark, value, self._finder)
        if not np.array_equal(before, after):
            self._label(sheet, after)
        return sheet

    def accept(self, name: str) -> None:
        """Make the masks that the image shows an example."""
        if name not in self._project.labels.images:
            sheet = self._sheet(name)
            if not (sheet.presence or sheet.suggestion.masks):
                raise ValueError("There is no mask to accept yet. Mark an object first.")
            self._label(sheet, self.values(sheet))

    def clear(self, name: str, class_name: str | None = None) -> Sheet:
        """Say that an image does not show a class, or by default any."""
        sheet = self._sheet(name)
        values = self.values(sheet)
        values[values == self._value_of(class_name) if class_name else ...] = 0
        self._label(sheet, values)
        return sheet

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
        self._project.save(labels.matched(self._library.folder))
        self._history.pop()
        return name

    def checked_class(self, name: str | None) -> str:
        classes = self._project.labels.classes
        if name is None or name not in classes:  # another tab may have renamed it
            raise ValueError(
                "The classes have changed. Reload the page." if classes else "Add a class first."
            )
        return name

    def _sheet(self, name: str) -> Sheet:
        sheet = next((sheet for sheet in self._sheets if sheet.name == name), None)
        if sheet and sheet.stamp != self._library.stamp(name):
            raise ValueError(f"{name} has changed on the disk. Reload the page.")
        return sheet or self.open(name)

    def _value_of(self, class_name: str | None) -> int:
        return self._project.labels.classes.index(self.checked_class(class_name)) + 1

    def _label(self, sheet: Sheet, values: np.ndarray) -> None:
        labels = self._project.labels
        label = Label.of(values, labels.classes, sheet.suggestion.digest)
        self.commit(labels.with_label(sheet.name, label), sheet.name)
