"""Computing features and scores in the background, and ordering the images by them."""

import threading
import time
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager

import numpy as np

from mmext.messages import first_line
from mmext_app.studio.library import Library
from mmext_app.studio.predictions import Learner, Predictions
from mmext_app.studio.project import Project

_PATIENCE = 0.15  # seconds that the page waits for new scores; the rest follow


class Ranking:
    """Works in a thread of its own, between ``start`` and ``stop``.

    Attributes:
        revision: Grows when the background has something new for the page.
        failure: Why the background gave up, until the next edit or reload.
    """

    def __init__(self, library: Library, project: Project, learner: Learner) -> None:
        self._library, self._project, self._learner = library, project, learner
        self._encoded: set[str] = set()
        self.revision, self.failure = 0, ""
        self._predictions: Predictions | None = None
        self._earlier: dict[str, np.ndarray] = {}
        self._wanted: Sequence[str] = ()
        self._floor, self._woken = threading.RLock(), threading.Event()
        self._is_working = self._is_stopped = False
        self._thread = threading.Thread(target=self._work, daemon=True)

    @property
    def is_busy(self) -> bool:
        return self._woken.is_set() or self._is_working

    def start(self) -> None:
        self.wake()
        self._thread.start()

    def stop(self) -> None:
        self._is_stopped = True
        self.wake()
        self._thread.join()

    def wake(self) -> None:
        self._woken.set()

    def want(self, names: Sequence[str]) -> None:
        """Have these images done first, and ``revision`` grow with each."""
        self._wanted = names
        if names:
            self.wake()

    def forget(self) -> None:
        """Look at every file again, since any may have changed."""
        with self._floor:
            self._encoded, self._predictions, self._earlier = set(), None, {}
        self.wake()

    @contextmanager
    def foreground(self) -> Iterator[Predictions]:
        """Yield the current labels' predictions. The background starts nothing meanwhile."""
        with self._floor:
            labels, last = self._project.labels, self._predictions
            if last is None or last.labels is not labels:
                same = last and last.labels.shown == labels.shown
                self._earlier = self._earlier | last.presence if last and same else {}
                self._predictions = last = self._learner(labels)
                deadline = time.monotonic() + _PATIENCE
                for name in self.least_certain() if last.learned else ():
                    if time.monotonic() > deadline:
                        break
                    last.score_quickly(name)
                self.wake()
            yield last

    def least_certain(self) -> list[str]:
        """Return the unlabelled images, by how near to the threshold a class's presence lies.

        An image counts with its earlier presence until it has a new one. Those with none follow.
        """
        known = self._earlier | (self._predictions.presence if self._predictions else {})
        names = self._unlabelled()
        scored = [name for name in names if name in known]
        presence = np.array([known[name] for name in scored])
        gaps = np.abs(presence - self._project.threshold).min(1) if scored else presence
        order = np.argsort(gaps, kind="stable")
        return [*(scored[i] for i in order), *(name for name in names if name not in known)]

    def waiting(self) -> int:
        """Count the images that lack a score, or before the first example their features."""
        done = self._done
        return sum(name not in done for name in self._unlabelled())

    def _unlabelled(self) -> list[str]:
        labelled, problems = self._project.labels.images, self._library.problems
        return [n for n in self._library.names if n not in labelled and n not in problems]

    def _work(self) -> None:
        while self._woken.wait() and not self._is_stopped:
            self._is_working, self.failure = True, ""
            self._woken.clear()
            try:
                self._catch_up()
            except Exception as error:  # such as a full disk or GPU; the page must tell of it
                self.failure = first_line(error)
            self._is_working = False

    def _catch_up(self) -> None:
        with self.foreground() as predictions:
            names, wanted, self._wanted = self.least_certain(), self._wanted, ()

        def compute(name: str) -> bool:
            if not self._library.encoder.cache.has_room:
                raise OSError("The disk is nearly full. Free some space, and reload the page.")
            if predictions.learned:
                predictions.score(name)
            else:
                self._library.encode(name)
                self._encoded.add(name)
            return bool(predictions.learned)

        for name in wanted:
            self._each([name], compute)
        for work in (predictions.score_quickly, compute) if predictions.learned else (compute,):
            self._each([name for name in names if name not in self._done], work)

    def _each(self, names: Sequence[str], work: Callable[[str], bool]) -> None:
        """Work until woken. ``work`` says whether it gave a score.

        The page hears of them only at the end, or its images would move while the user picks one.
        """
        has_news = False
        for name in names:
            with self._floor:  # waits for the page, whose work comes first
                if self._woken.is_set():
                    return
            try:
                has_news |= work(name)
            except ValueError:
                if name not in self._library.problems:
                    raise
                has_news = True
        self.revision += has_news

    @property
    def _done(self) -> Collection[str]:
        predictions = self._predictions
        return predictions.presence if predictions and predictions.learned else self._encoded
