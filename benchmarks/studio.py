"""How long a user of ``mmext studio`` waits, timed in headless Chromium."""

import shutil
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import cycle, islice
from pathlib import Path
from statistics import median

import typer
from playwright.sync_api import Page

from benchmarks.studio_browser import add_class, browser_page, draw, running_studio
from mmext.data.files import find_images

_SHOWS = "text => document.querySelector('#grid p')?.textContent.includes(text)"
_PAUSE = 500  # milliseconds in which the user looks at the next mask


def linked(folder: Path, images: Sequence[Path]) -> Path:
    """Fill a folder with links. Those from an earlier run stay, and so do their features."""
    folder.mkdir(parents=True, exist_ok=True)
    for number, image in enumerate(images):
        if not (link := folder / f"{number:05}{image.suffix}").exists():
            link.symlink_to(image.resolve())
    return folder


@contextmanager
def opened(page: Page, folder: Path, count: int) -> Iterator[None]:
    """Start an empty project, and print how long that took."""
    work_dir = folder.with_name(f"{folder.name}_project")
    shutil.rmtree(work_dir / "labels", ignore_errors=True)
    start = time.perf_counter()
    with running_studio(folder, "--work-dir", work_dir, "--no-sam", "--device", "cpu") as url:
        served = time.perf_counter()
        page.goto(url)
        page.wait_for_function(_SHOWS, arg=f"of {count:,}")
        shown = time.perf_counter()
        print(f"| {count:,} images: from the command to its address | {served - start:.2f} |")
        print(f"| {count:,} images: from there to the first page | {shown - served:.2f} |")
        yield
        page.goto("about:blank")


def example_times(page: Page, count: int, examples: int) -> list[float]:
    """Time each new example until the grid shows its effect: first a box, and then accepts."""
    page.locator("#status").filter(has_not_text="Computing").wait_for(timeout=0)
    add_class(page, "object")
    times = []
    for done in range(1, examples + 1):
        if done == 2:
            page.keyboard.press("a")  # leaves the image that was drawn on
            page.locator("#hint").get_by_text("Predicted").wait_for()
        page.wait_for_timeout(_PAUSE * (3 if done <= 2 else 1))
        title = page.locator("#title").inner_text()
        if done == 1:
            draw(page, "box", [(0.15, 0.15), (0.8, 0.85)])
        else:
            page.keyboard.press("a")
        start = time.perf_counter()
        page.wait_for_function(_SHOWS, arg=f"of {count - done:,},")
        times.append(time.perf_counter() - start)
        if done > 1:  # an image that needs tiles opens later than the grid changes
            page.locator("#title").filter(has_not_text=title).wait_for()
    return times


def main(
    images: Path,
    cached: int = 200,
    many: int = 10_000,
    examples: int = 30,
    cache: Path = Path("work_dirs/studio_benchmark"),
) -> None:
    """The first run computes the features of CACHED images, which later runs reuse."""
    paths = [images / name for name in find_images(images)]
    few = paths[:: max(len(paths) // cached, 1)][:cached]
    print("| Wait | Seconds |\n|---|--:|")
    with browser_page() as page:
        with opened(page, linked(cache / "few", few), len(few)):
            first, *times = example_times(page, len(few), examples)
        print(f"| The first example, by a box, to a page of masks | {first:.2f} |")
        for start in range(0, len(times), 10):
            part = times[start : start + 10]
            span = f"Accepting examples {start + 2} to {start + 1 + len(part)}"
            print(f"| {span}: median (most) | {median(part):.2f} ({max(part):.2f}) |")
        with opened(page, linked(cache / "many", [*islice(cycle(paths), many)]), many):
            pass


if __name__ == "__main__":
    typer.run(main)
