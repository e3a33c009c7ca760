"""Seconds from typing an inference command to its end, on 10 images and on many.

The models are small by default, so that the times show what surrounds a model: starting, decoding
and writing. Their weights are random, but for the teacher's and DINOv2's, which are downloaded.
"""

import json
import os
import re
import resource
import shutil
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated, Any

import numpy as np
import typer
from PIL import Image

FEW = 10
_DISTINCT_PHOTOS = 50
_CROPS_PER_SUBJECT = 20
COMMANDS = {
    "embed": "embed mrmae.pth photos",
    "search": "search spcl.pth queries crops",
    "cluster": "cluster spcl.pth crops",
    "reconstruct": "reconstruct mrmae.pth photos",
    "segment": "segment photos --image support.jpg --mask mask.png",
}
_MRMAE, _SPCL = "mrmae_convvit-tiny_1xb16-15e_folder", "spcl_r50_1xb64-50e_own"
_SMALL_REID = {
    "model.backbone": dict(_delete_=True, type="PretrainedBackbone", name="test_resnet.r160_in1k"),
    "model.neck.gem": False,
    "size": (64, 32),
}
_SMALL_MODELS: dict[str, Any] = {
    "mrmae.pth": (_MRMAE, {"model.teachers.clip": None}),
    "spcl.pth": (_SPCL, _SMALL_REID),
}
_SHIPPED_MODELS: dict[str, Any] = {
    "mrmae.pth": ("mrmae_convvit-base_1xb64-100e_folder", {}),
    "spcl.pth": (_SPCL, {}),
}
_SMALL_SEGMENT = " --cfg-options size=112"
# The checkout that is timed runs this, so that it gets checkpoints of its own kind.
WRITE_CHECKPOINTS = """
import json, sys, torch
from mmengine.registry import MODELS, init_default_scope
from mmext.engine.overrides import with_overrides
from mmext.engine.settings import resolve
from mmext.io.shipped import find_config

torch.manual_seed(0)
for file, (name, options) in json.loads(sys.argv[1]).items():
    resolve(cfg := with_overrides(find_config(name), options))
    init_default_scope(cfg.default_scope)
    state = MODELS.build(cfg.model).state_dict()
    torch.save(dict(state_dict=state, meta=dict(cfg=cfg.pretty_text)), file)
"""


def write_images(folder: Path, photos: int, crops: int) -> None:
    """Write JPEGs as large as ImageNet's and Market-1501's, and what the commands ask with."""
    rng = np.random.default_rng(0)

    def save(path: Path, colours: np.ndarray, size: tuple[int, int]) -> None:
        smooth = np.asarray(Image.fromarray(colours.astype(np.uint8)).resize(size))
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(smooth + rng.integers(32, size=smooth.shape, dtype=np.uint8)).save(
            path, quality=90
        )

    for i in range(photos):
        path = folder / f"photos/{i:05}.jpg"
        if i < _DISTINCT_PHOTOS:
            save(path, rng.integers(180, size=(8, 8, 3)), (500, 375))
        else:
            os.link(folder / f"photos/{i % _DISTINCT_PHOTOS:05}.jpg", path)
    subjects = rng.integers(150, size=(crops // _CROPS_PER_SUBJECT + 1, 8, 4, 3))
    for name, count in (("crops", crops), ("queries", FEW)):
        for i in range(count):
            colours = subjects[i // _CROPS_PER_SUBJECT] + rng.integers(40, size=(8, 4, 3))
            save(folder / f"{name}/image{i:05}.jpg", colours, (64, 128))
    shutil.copy(folder / "photos/00000.jpg", folder / "support.jpg")
    Image.fromarray(np.tri(375, 500, dtype=bool)).save(folder / "mask.png")


def _with_first(source: Path, count: int, folder: Path) -> None:
    """Fill ``folder`` anew with links to the files of ``source``, and to ``count`` of each kind."""
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    for path in source.iterdir():
        if path.name in ("photos", "crops"):
            (folder / path.name).mkdir()
            for image in sorted(path.iterdir())[:count]:
                os.link(image, folder / path.name / image.name)
        else:
            (folder / path.name).symlink_to(path)


def _run(arguments: list[str], folder: Path, checkout: Path) -> tuple[float, float]:
    """Return the seconds that Python takes with these arguments, by the clock and of CPU time."""

    def clocks() -> np.ndarray:
        return np.array(
            [time.perf_counter(), sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])]
        )

    environment, start = dict(os.environ, PYTHONPATH=str(checkout)), clocks()
    subprocess.run(
        [sys.executable, *arguments],
        cwd=folder,
        env=environment,
        check=True,
        stdout=subprocess.DEVNULL,
    )
    return tuple(clocks() - start)


def main(
    checkout: Annotated[Path, typer.Option(help="The source to time.")] = Path(__file__).parents[1],
    many: Annotated[int, typer.Option(help="Images in the large folder; 0 for none.")] = 10_000,
    shipped: Annotated[bool, typer.Option(help="Use models of the shipped sizes.")] = False,
    only: Annotated[list[str] | None, typer.Option(help="A command; repeat it.")] = None,
    device: str = "cpu",
) -> None:
    """Print each command's seconds, with CPU seconds in brackets. A first run fills the caches."""
    checkout = checkout.resolve()
    (module,) = re.findall(r'mmext = "(.+):main"', (checkout / "pyproject.toml").read_text())
    with TemporaryDirectory() as temporary:
        source, folder = Path(temporary, "all"), Path(temporary, "some")
        write_images(source, max(many, FEW), max(many, FEW))
        models = json.dumps(_SHIPPED_MODELS if shipped else _SMALL_MODELS)
        _run(["-c", WRITE_CHECKPOINTS, models], source, checkout)
        print(f"| Command | {FEW} images | {many:,} images |", "|---|---|---|", sep="\n")
        for name in only or COMMANDS:
            line = COMMANDS[name]
            line += _SMALL_SEGMENT * (name == "segment" and not shipped) + f" --device {device}"
            cells = ["", "", ""]
            for i, images in enumerate([FEW, FEW, many][: 2 + (many > 0)]):
                _with_first(source, images, folder)
                program = ["-c", f"from {module} import main; main()", *line.split()]
                cells[i] = "{:.1f} ({:.1f})".format(*_run(program, folder, checkout))
            print(f"| {name} | {cells[1]} | {cells[2]} |", flush=True)


if __name__ == "__main__":
    typer.run(main)
