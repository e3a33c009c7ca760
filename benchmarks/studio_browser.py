"""``mmext studio`` in a process of its own, and a user of its page in headless Chromium."""

import os
import shutil
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from playwright.sync_api import Page, sync_playwright

_COMMAND = "from mmext_app.main import main; main()"
_PATIENCE = 120_000  # milliseconds


@contextmanager
def running_studio(folder: Path, *options: object) -> Iterator[str]:
    """Yield the page's address. Leaving kills the process, with no chance to save anything."""
    command = [sys.executable, "-c", _COMMAND, "studio", folder, "--port", 0, *options]
    with subprocess.Popen(list(map(str, command)), stdout=subprocess.PIPE, text=True) as process:
        try:
            lines = (line.split() for line in process.stdout or () if line.startswith("Open "))
            if not (words := next(lines, None)):
                raise RuntimeError("mmext studio ended before it served its page.")
            yield words[1]
        finally:
            process.kill()


@contextmanager
def browser_page(width: int = 1366, height: int = 768) -> Iterator[Page]:
    program = shutil.which(os.environ.get("CHROMIUM", "chromium"))
    if not program:
        raise FileNotFoundError(
            "Install Chromium (Debian: apt install chromium), or set CHROMIUM to it or to Chrome."
        )
    with sync_playwright() as playwright:
        flags = ["--disable-gpu", "--disable-quic"]
        browser = playwright.chromium.launch(executable_path=program, args=flags)
        page = browser.new_page(viewport={"width": width, "height": height})
        page.set_default_timeout(_PATIENCE)
        yield page
        browser.close()


def add_class(page: Page, name: str) -> None:
    page.get_by_placeholder("A class, such as cat").press_sequentially(name)
    page.get_by_role("button", name="Add class").click()
    page.locator("#classes").get_by_text(name, exact=True).wait_for()


def draw(page: Page, tool: str, points: Sequence[Sequence[float]]) -> None:
    """Make one gesture through ``points``, in shares of the open image's width and height."""
    page.locator(f"#canvas input[value={tool}]").check()
    page.locator("#image").evaluate("image => image.decode()")
    box = page.locator("#stage").bounding_box()
    assert box
    for step, (x, y) in enumerate(points):
        page.mouse.move(box["x"] + x * box["width"], box["y"] + y * box["height"])
        if not step:
            page.mouse.down()
    page.mouse.up()
