"""The table of training speeds on one device, and the check that acceleration changes no result."""

import json
import os
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch

from benchmarks.families import FAMILIES
from benchmarks.jobs import Capacity, Result, Worker
from benchmarks.measure import describe_machine
from benchmarks.rows import agreement, cell

_COMPILING_SHARE = 0.55  # of the time


@dataclass(frozen=True)
class Row:
    """
    Attributes:
        gb: About what our side and the reference, if there is one, need to compile.
    """

    title: str
    target_ms: int
    gb: tuple[int, ...]


ROWS = dict(
    convmae=Row("ConvMAE-B step, batch 128", 38, (12, 24)),
    mrmae=Row("Whole MR-MAE iteration with CLIP, 4 workers", 55, (13,)),
    spcl=Row("Whole SpCL ResNet-50 iteration; the reference is a bare step", 18, (5, 4)),
    svf_backbone=Row("SVF backbone step, 16 x 473 px", 24, (6, 10)),
    svf=Row("Whole SVF ResNet-50 iteration", 40, (6,)),
    detection=Row("Detection backbone, 2 x 1024 px", 70, (9, 23)),
    pseudo_labels=Row("Pseudo-labels, 100,000 x 2,048", 3000, (2,)),
)
COLUMNS = {
    "reference": (False, False),
    "reference, compiled": (False, True),
    "mmext, plain": (True, False),
    "mmext, accelerated": (True, True),
}
"""Whether each is ours, and whether it is accelerated."""


@dataclass
class Session:
    """
    Attributes:
        only: Leave out the rows or families whose key lacks this text.
        out: The JSON file, which is written again after each result.
    """

    device: str
    small: bool
    only: str
    minutes: float
    out: Path

    def __post_init__(self) -> None:
        self._start = time.monotonic()
        self._results: dict[str, Any] = {}
        self._machine = describe_machine(self.device)
        self._memory = Capacity(1 if self.device == "cpu" else 0.88 * _total_gb())
        # Several processes compile at once, and each would start a helper for every core.
        threads = max(1, len(os.sched_getaffinity(0)) // 4)
        os.environ.setdefault("TORCHINDUCTOR_COMPILE_THREADS", str(threads))
        print(f"{'Small sizes; ' * self.small}{self._machine}\n", flush=True)

    def _deadline(self, share: float = 1) -> float:
        return self._start + 60 * self.minutes * share

    def _save(self) -> None:
        about = dict(machine=self._machine, small=self.small)
        seconds = round(time.monotonic() - self._start)
        self.out.write_text(
            json.dumps(dict(about, seconds=seconds, results=self._results), indent=1)
        )

    def table(self) -> bool:
        """Compile side by side, and then time one cell after another. Return whether all ran."""
        rows = {key: row for key, row in ROWS.items() if self.only in key}
        needs = {(key, not i): gb for key, row in rows.items() for i, gb in enumerate(row.gb)}
        workers = {side: Worker() for side in needs}
        unprepared: set[tuple[str, bool]] = set()
        with TemporaryDirectory() as folder:

            def measure(key: str, ours: bool, accelerated: bool, timed: bool) -> Result:
                # One cell that hangs must leave time for the others.
                halfway = (time.monotonic() + self._deadline()) / 2
                deadline = halfway if timed else self._deadline(_COMPILING_SHARE)
                arguments = (
                    key,
                    ours,
                    accelerated,
                    timed,
                    Path(folder, key),
                    self.small,
                    self.device,
                )
                return workers[key, ours].call(deadline, cell, *arguments)

            def prepare(side: tuple[str, bool]) -> None:
                with self._memory.taken(needs[side]):
                    if "error" in measure(*side, accelerated=True, timed=False):
                        unprepared.add(side)

            try:
                if self.device != "cpu":  # where the jobs would only take turns
                    # The ResNets need the least memory and the most time.
                    _in_threads(prepare, sorted(needs, key=needs.__getitem__))
                # If time runs out, a reference is the smaller loss.
                for key, ours in sorted(needs, key=lambda side: (side in unprepared, not side[1])):
                    for column, (is_ours, accelerated) in COLUMNS.items():
                        if is_ours == ours and (accelerated or key != "pseudo_labels"):
                            result = measure(key, ours, accelerated, timed=True)
                            self._results.setdefault(key, {})[column] = result
                            self._save()
                    workers[key, ours].close()
            finally:
                for worker in workers.values():
                    worker.close()
        self._print_table(rows)
        return not any("error" in own for row in self._results.values() for own in row.values())

    def _print_table(self, rows: dict[str, Row]) -> None:
        print(f"| Work | {' | '.join(COLUMNS)} | H100 target |\n{'|---' * (len(COLUMNS) + 2)}|")
        for key, row in rows.items():
            cells = (_shown(self._results[key].get(column)) for column in COLUMNS)
            print(f"| {row.title} | {' | '.join(cells)} | {row.target_ms} ms |")
        print()
        for key in rows:
            for column, result in self._results[key].items():
                if notes := _notes(result):
                    print(f"- {key}, {column}: {notes}")

    def check(self) -> bool:
        """Return whether each family's accelerated steps equal its plain ones."""
        families = [name for name in FAMILIES if self.only in name]
        shared = Worker()  # on a CPU they take turns, and need not import everything each time
        with TemporaryDirectory() as folder:

            def compare(name: str) -> None:
                worker = shared if self.device == "cpu" else Worker()
                with self._memory.taken(9):
                    settings = Path(folder, str(families.index(name))), self.small, self.device
                    self._results[name] = worker.call(self._deadline(), agreement, name, *settings)
                    if worker is not shared:
                        worker.close()

            try:
                _in_threads(compare, families)
            finally:
                shared.close()
                self._save()
        print("| Family | Agrees | Gap between the losses | Notes |\n|---|---|---|---|")
        for name in families:
            result = self._results[name]
            gap = f"{result['gap']:.2%}" if "gap" in result else ""
            print(
                f"| {name} | {'yes' if result.get('agrees') else 'NO'} | {gap} | {_notes(result)} |"
            )
        return all(result.get("agrees") for result in self._results.values())


def _in_threads(function: Callable[[Any], None], items: Iterable[Any]) -> None:
    with ThreadPoolExecutor(32) as threads:
        list(threads.map(function, items))


def _total_gb() -> float:
    return torch.cuda.get_device_properties(0).total_memory / 1e9


def _shown(result: Result | None) -> str:
    if result is None:
        return ""
    return "failed" if "error" in result else f"{result['ms']:.1f} ms, {result['gb']:.1f} GB"


def _notes(result: Result) -> str:
    notes = [result.get("error", ""), *result.get("warnings", ()), result.get("acceleration", "")]
    return " ".join(" ".join(notes).split())
