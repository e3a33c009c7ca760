"""The parts of a labelling session, joined. Nothing here knows of a browser."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from mmext.data.files import find_images
from mmext.io.writing import locked
from mmext.messages import StackError, name_some
from mmext_app.studio.cache import CachedInferencer
from mmext_app.studio.cards import Card, Cards
from mmext_app.studio.editor import Editor
from mmext_app.studio.exports import Exports
from mmext_app.studio.library import Library
from mmext_app.studio.marks import FeatureFinder, Finder, SamFinder
from mmext_app.studio.predictions import Learner
from mmext_app.studio.project import Project
from mmext_app.studio.ranking import Ranking
from mmext_svf.core.sam import SAM, Sam

VIEWS = ("To review", "Labelled", "All")
PAGE_SIZE = 12


@dataclass(frozen=True)
class Grid:
    """One page of a view. ``page`` counts from 0, and ``total`` counts the view's images."""

    cards: list[Card]
    page: int
    total: int
    is_scored: bool


class Studio:
    """Made by ``open_studio``.

    Attributes:
        finder_note: Says what turns boxes and clicks into masks.
    """

    def __init__(self, folder: Path, work_dir: Path, sam: str | bool, **options: Any) -> None:
        find_images(folder)  # names the other files, or raises if there is nothing else
        self.project = Project(folder, work_dir)
        of_model = {key: value for key, value in options.items() if key != "tile"}
        inferencer = CachedInferencer(work_dir / "features", **of_model)
        matcher = inferencer.predictor
        finder, self.finder_note = _finder(sam, inferencer)
        self.library = Library(folder, inferencer.reader, matcher.encoder)
        learner = Learner(self.library, matcher, options.get("tile"))
        self.ranking = Ranking(self.library, self.project, learner)
        self.editor = Editor(self.library, self.project, self.ranking, finder)
        self.exports = Exports(self.project, inferencer, options)
        self._cards: Cards | None = None

    @property
    def is_busy(self) -> bool:
        return self.exports.is_running or self.ranking.is_busy

    def rescan(self) -> None:
        """Take in the files that were added, changed or removed."""
        self.library.rescan()
        self.editor.adopt(self.project.labels)
        self.ranking.forget()

    def set_threshold(self, threshold: float) -> None:
        if not 0 <= threshold <= 1:
            raise ValueError(f"The threshold is from 0 to 1; got {threshold}.")
        self.project.save(self.project.labels, threshold)

    def grid(self, view: str = VIEWS[0], page: int = 0) -> Grid:
        """Return a page of one of ``VIEWS``, or the last that there is."""
        with self.ranking.foreground() as predictions:
            names = self.editor.to_review() if view == VIEWS[0] else self.library.names
            names = sorted(predictions.labels.images) if view == VIEWS[1] else names
            page = max(min(page, (len(names) - 1) // PAGE_SIZE), 0)
            current = Cards(self.library, predictions, self.project.threshold)
            self._cards = drawer = self._cards if self._cards == current else current
            cards = drawer.of(names[page * PAGE_SIZE :][:PAGE_SIZE])
            self.ranking.want([card.name for card in cards if card.is_waiting])
        return Grid(cards, page, len(names), bool(predictions.learned))

    def progress(self) -> str:
        """Say how far the labels and the features are."""
        labels, total = self.project.labels, len(self.library.names)
        text = f"{len(labels.images):,} of {total:,} images labelled and saved"
        if waiting := self.ranking.waiting():
            work = "Scoring" if labels.shown else "Computing features"
            text += f". {work}: {total - waiting:,} of {total:,}"
        return text

    def warnings(self) -> list[str]:
        found = [self.ranking.failure] if self.ranking.failure else []
        if problems := list(self.library.problems):
            found.append(f"Cannot be read, and so left out: {name_some(problems, 3)}")
        if aside := sorted(self.project.labels.set_aside):
            found.append(f"Missing or changed, so their labels are not used: {name_some(aside, 3)}")
        return found


@contextmanager
def open_studio(
    folder: Path, work_dir: Path, sam: str | bool = True, **options: Any
) -> Iterator[Studio]:
    """Open or start the project in ``work_dir``, and compute features until the block ends.

    Args:
        sam: The weights of SAM for boxes and clicks. True is for the default ones, if they load.
        options: ``tile``, and those of ``FewShotInferencer``.

    Raises:
        FileExistsError: If another job has ``work_dir``.
    """
    with locked(work_dir):
        studio = Studio(folder, work_dir, sam, **options)
        studio.ranking.start()
        try:
            yield studio
        finally:
            studio.ranking.stop()


def _finder(sam: str | bool, inferencer: CachedInferencer) -> tuple[Finder, str]:
    rough = FeatureFinder(inferencer.predictor)
    if not sam:
        return rough, "Boxes and clicks use the backbone's features."
    if sam is True and not find_spec("transformers"):
        return rough, "For sharper boxes and clicks, install SAM: pip install 'transformers>=5.20'"
    try:
        model = Sam(inferencer.device, SAM if sam is True else sam)
    except (StackError, OSError) as error:
        if sam is not True:
            raise
        return rough, f"Boxes and clicks do without SAM, which did not load. {error}"
    return SamFinder(model), "Boxes and clicks use SAM."
