"""Running ``mmext segment`` and ``mmext fit`` on the saved labels, while the page goes on."""

import threading
from collections.abc import Callable, Generator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np

from mmext.data.rendering import OPTIONS
from mmext.messages import first_line
from mmext_app.studio.project import Labels, Project
from mmext_svf.apis import FewShotInferencer, fit
from mmext_svf.apis.results import write_results
from mmext_svf.apis.supports import SupportSet, read_supports
from mmext_svf.core.drawing import Segmentation


class Exports:
    """Runs one job at a time. Each writes to a new place, so none replaces earlier results.

    Args:
        options: Those of ``Studio``.

    Attributes:
        report: How far the last job is, or what came of it.
    """

    def __init__(
        self, project: Project, inferencer: FewShotInferencer, options: Mapping[str, Any]
    ) -> None:
        self._project, self._inferencer, self._options = project, inferencer, options
        self.report = ""
        self._job = threading.Thread()

    @property
    def is_running(self) -> bool:
        return self._job.is_alive()

    def masks(self, keeps_labels: bool = True) -> threading.Thread:
        """Start writing what ``mmext segment`` writes.

        Args:
            keeps_labels: A labelled image gets its label, and not a prediction.
        """
        project, out = self._project, self._new_place("masks_{}")
        labels, threshold = self._ready(), project.threshold
        supports = SupportSet.of(read_supports(project.file.parent))
        own = labels if keeps_labels else Labels()

        def write() -> str:
            source: Any = _Corrected(self._inferencer, project.folder, own, self._progress)
            tile = self._options.get("tile")
            result = write_results(source, project.folder, supports, out, threshold, tile)
            left_out = [f"Left out: {problem}" for problem in result["unreadable"][:3]]
            done = f"Masks of {result['pictures']} images, and coco.json, are in {out}"
            return "\n".join([done, *left_out])

        return self._start("Exporting…", write)

    def model(self) -> threading.Thread:
        """Start ``mmext fit``."""
        self._ready()
        labelled, out = (
            read_supports(self._project.file.parent),
            self._new_place("model_{}.safetensors"),
        )
        overrides = self._options.get("overrides") or {}
        given = {key: self._options.get(key) for key in ("size", "tile", "backbone", "device")}
        given |= {key: overrides.get(key) for key in OPTIONS}
        given["pretrained"] = overrides.get("model.backbone.pretrained")

        def write() -> str:
            report = fit(labelled, out, **{k: v for k, v in given.items() if v is not None})
            scores = [] if report.miou is None else [f"Cross-validated mIoU: {report.miou:.1f}"]
            return "\n".join([f"The model is {out}", *scores, *report.notes()])

        return self._start("Fitting a model. On a CPU that takes some minutes…", write)

    def _ready(self) -> Labels:
        if self.is_running:
            raise ValueError("Wait until the export that is running has ended.")
        self._project.save(labels := self._project.labels.matched(self._project.folder))
        if not labels.shown:
            raise ValueError("Mark an object in at least one image first.")
        return labels

    def _new_place(self, pattern: str) -> Path:
        places = (self._project.work_dir.absolute() / pattern.format(n) for n in count(1))
        return next(place for place in places if not place.exists())

    def _progress(self, done: int, total: int) -> None:
        self.report = f"Exporting: {done} of {total} images"

    def _start(self, report: str, work: Callable[[], str]) -> threading.Thread:
        def run() -> None:
            try:
                self.report = work()
            except Exception as error:  # nobody may be watching the terminal
                self.report = f"The export failed: {first_line(error)}"

        self.report, self._job = report, threading.Thread(target=run, daemon=True)
        self._job.start()
        return self._job


@dataclass(frozen=True)
class _Corrected:
    """An inferencer that gives the user's ``labels`` where there are any."""

    inferencer: FewShotInferencer
    folder: Path
    labels: Labels
    progress: Callable[[int, int], None]

    def __getattr__(self, name: str) -> Any:
        return getattr(self.inferencer, name)

    def each_result(self, paths: Sequence[Path], *args: Any) -> Generator[Any, None, None]:
        *settings, finish = args
        classes = self.labels.shown

        def corrected(position: int, image: np.ndarray, result: Segmentation) -> Any:
            self.progress(position, len(paths))
            if label := self.labels.images.get(paths[position].relative_to(self.folder).as_posix()):
                presence = np.array([name in label.masks for name in classes], np.float32)
                result = replace(result, labels=label.painted(classes), presence=presence)
            return finish(position, image, result)

        return self.inferencer.each_result(paths, *settings, corrected)  # type: ignore[call-arg]
