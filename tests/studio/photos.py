"""A folder of the photos that scikit-learn ships, and what the tests draw on them."""

import hashlib

import numpy as np
from PIL import Image
from typer.testing import CliRunner

from mmext_app.main import app
from tests.svf.test_segment import FLOWER, PAGODA, QUERY, with_flower

SIZE = 112
FLOWER_BOX = [[0.25, 0.17], [0.72, 0.87]]


def write_photos(folder, query="query.png"):
    """Some lie in folders that are named as splits, and one is stored turned."""
    images = {
        "flower.png": FLOWER,
        query: QUERY,
        "test/pagoda.png": PAGODA,
        "train/second.png": with_flower(PAGODA[:, ::-1], 30, 150, 0.8)[0],
    }
    for name, pixels in images.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(folder / name, compress_level=0)
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(np.rot90(PAGODA[:, 200:])).save(folder / "turned.jpg", exif=exif)
    return folder


def contents(folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    return {path: hashlib.sha256(path.read_bytes()).digest() for path in files}


def masks_in(results):
    paths = (results / "masks").rglob("*.png")
    return {p.relative_to(results / "masks").as_posix(): np.array(Image.open(p)) for p in paths}


def commands_masks(folder, work_dir, *options):
    """Run ``mmext segment`` on a project's labels."""
    args = [folder, "--supports", work_dir / "labels", "--size", SIZE, "--out", work_dir / "own"]
    CliRunner().invoke(app, ["segment", *map(str, [*args, *options])], catch_exceptions=False)
    return masks_in(work_dir / "own")
