"""The manual's walkthroughs, run as they are written, and the model index."""

import re
import shlex
import shutil
from pathlib import Path

import pytest
import yaml
from PIL import Image
from typer.testing import CliRunner

from mmext_app.demo.people import write_market_layout
from mmext_app.main import app
from tests.helpers import REPO


def walkthrough(page):
    text = (REPO / "docs" / page).read_text().replace("\\\n", " ")
    section = re.search(r"^## Your own.*?(?=^## )", text, re.S | re.M)[0]
    blocks = re.findall(r"```sh\n(.*?)```", section, re.S)
    return [shlex.split(line) for block in blocks for line in block.splitlines()]


@pytest.mark.parametrize(
    ("pages", "results"),
    [
        (["mrmae.md", "downstream.md"], ["classifier.onnx", "work_dirs/mask-rcnn*/epoch_1.pth"]),
        (["svf.md"], ["work_dirs/segment/overlays/*.jpg"]),
        (["spcl.md"], ["work_dirs/cluster/sheets/*.jpg", "work_dirs/search/results.html"]),
    ],
)
def test_the_walkthroughs(tmp_path, monkeypatch, shapes, objects, scenes, pages, results):
    monkeypatch.chdir(tmp_path)
    write_market_layout(crops := tmp_path / "people", site=2, identities=16, views=3)
    folders = dict(photos=shapes, objects=objects, labelled=scenes, queries=crops / "query")
    for name, source in {**folders, "crops": crops / "bounding_box_train"}.items():
        Path(name).symlink_to(source)
    shutil.copy(scenes / "images/val/000.jpg", "cat.jpg")
    Image.open(scenes / "masks/val/000.png").point(lambda value: value == 1).save("cat.png")
    for program, *args in (line for page in pages for line in walkthrough(page)):
        assert program == "mmext"
        assert CliRunner().invoke(app, args, catch_exceptions=False).exit_code == 0
    assert all(list(tmp_path.glob(pattern)) for pattern in results)


def test_links_lead_somewhere():
    for page in REPO.glob("*.md"):
        for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            path = page.parent / target if target else page
            assert path.is_file(), (page.name, target)
            if anchor:
                titles = re.findall(r"^#+ (.*)", path.read_text().lower(), re.M)
                assert anchor in [title.replace(" ", "-") for title in titles], (page.name, anchor)


def test_the_model_index_lists_real_configs_and_no_weights():
    for name in yaml.safe_load((REPO / "model-index.yml").read_text())["Import"]:
        metafile = yaml.safe_load((REPO / name).read_text())
        assert (REPO / metafile["Collections"][0]["README"]).is_file()
        for model in metafile["Models"]:
            assert (REPO / model["Config"]).is_file()
            assert "Weights" not in model
