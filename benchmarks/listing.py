"""Time and peak memory of listing a folder of many images."""

from pathlib import Path
from tempfile import TemporaryDirectory

import typer

from benchmarks.measure import in_fresh_process, peak_gb, seconds
from mmext.data.files import find_images


def measure(folder: Path) -> tuple[float, float]:
    before = peak_gb()
    return seconds(find_images, folder), peak_gb() - before


def main(counts: list[int]) -> None:
    """Grow a folder of empty files to each of the rising COUNTS, and list it."""
    with TemporaryDirectory() as name:
        for start, count in zip([0, *counts], counts, strict=False):
            for i in range(start, count):
                open(f"{name}/{i:08}.jpg", "x").close()
            time, memory = in_fresh_process(measure, Path(name))
            print(f"{count} files: {time:.1f} s, {memory:.2f} GB", flush=True)


if __name__ == "__main__":
    typer.run(main)
