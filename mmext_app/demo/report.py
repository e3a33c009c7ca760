"""The demo's results: a table on screen, ``results.md`` and ``summary.json``."""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path

from rich.console import Console
from rich.markdown import Markdown

FORMAT_VERSION = 1


@dataclass(frozen=True)
class Result:
    """One measure without and with what a part trains."""

    measure: str
    before: float
    after: float


def report(results: Mapping[str, list[Result]], work_dir: Path) -> None:
    parts = {part: [asdict(row) for row in rows] for part, rows in results.items()}
    summary = json.dumps({"version": FORMAT_VERSION, "parts": parts}, indent=2)
    (work_dir / "summary.json").write_text(summary + "\n")
    table = "| Part | Measure | Before | After |\n|---|---|--:|--:|\n" + "".join(
        f"| {part} | {row.measure} | {row.before:.2f} | {row.after:.2f} |\n"
        for part, rows in results.items()
        for row in rows
    )
    (work_dir / "results.md").write_text(table)
    if any(results.values()):
        Console().print(Markdown(table))
    print(f"Done: the images and reports are in {work_dir}. Next: mmext --help")
