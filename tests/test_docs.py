"""The manual: its walkthroughs run as they are written, and what it names and links to exists."""

import re
import shlex
import shutil
from pathlib import Path

import pytest
import yaml
from PIL import Image
from typer.main import get_command
from typer.testing import CliRunner

from mmext.io.shipped import shipped_configs
from mmext_app.demo.people import write_market_layout
from mmext_app.demo.scenes import write_masks
from mmext_app.main import app
from tests.helpers import REPO

READMES = [REPO / "README.md", *REPO.glob("configs/*/README.md")]
PAGES = sorted({*READMES, *REPO.glob("*.md"), *REPO.glob("docs/**/*.md")})
# The pages that share a folder, and what their first shell blocks leave in it.
WALKTHROUGHS = {
    "images labels mrmae downstream": ["classifier.onnx", "work_dirs/detect_objects/epoch_1.pth"],
    "segment": ["work_dirs/segment/overlays/*.jpg"],
    "fit": ["model.onnx", "work_dirs/segment/overlays/*.jpg"],
    "svf": ["work_dirs/segment_scenes/epoch_1.pth", "work_dirs/segment/overlays/*.jpg"],
    "reid-use": ["work_dirs/cluster/index.html", "work_dirs/search/results.html"],
    "spcl": ["work_dirs/cluster/sheets/*.jpg", "work_dirs/search/results.html"],
}


def shell_blocks(page):
    """Return each block as its commands, and each command as its words."""
    blocks = re.findall(r"```sh\n(.*?)```", page.read_text().replace("\\\n", " "), re.S)
    return [[tuple(shlex.split(line, True)) for line in block.splitlines()] for block in blocks]


def mmext_commands(page):
    return [words for block in shell_blocks(page) for words in block if words[:1] == ("mmext",)]


def walkthrough(names):
    """Return the pages' commands. One that an earlier page has too comes only once."""
    blocks = (shell_blocks(REPO / f"docs/{name}.md")[0] for name in names.split())
    return list(dict.fromkeys(words for block in blocks for words in block))


def copy_first(count, source, target):
    Path(target).mkdir(parents=True)
    for path in sorted(source.iterdir())[:count]:
        shutil.copy(path, target)


@pytest.mark.parametrize("names", WALKTHROUGHS)
def test_the_walkthroughs(tmp_path, monkeypatch, shapes, objects, names):
    monkeypatch.chdir(tmp_path)
    write_market_layout(people := tmp_path / "people", site=2, identities=16, views=2)
    write_masks(scenes := tmp_path / "scenes", train=12, val=12, height=24)
    Path("objects").symlink_to(objects)
    Path("crops").symlink_to(people / "bounding_box_train")
    copy_first(2, people / "query", "queries")
    copy_first(8, people / "bounding_box_test", "gallery")
    if "mrmae" in names:
        Path("photos").symlink_to(shapes)
    else:  # DINOv2 takes most of a second for each
        copy_first(1, scenes / "images/train", "photos")
    for kind in ("images", "masks"):
        copy_first(2, scenes / kind / "val", f"labelled/{kind}")
    shutil.copy(scenes / "classes.txt", "labelled")
    shutil.copy(scenes / "images/val/000.jpg", "cat.jpg")
    Image.open(scenes / "masks/val/000.png").point(lambda value: value == 1).save("cat.png")

    for program, *args in walkthrough(names):
        assert program == "mmext"
        result = CliRunner().invoke(app, args, catch_exceptions=False)
        assert result.exit_code == 0, (args, result.output)
    assert [pattern for pattern in WALKTHROUGHS[names] if not any(tmp_path.glob(pattern))] == []


def test_the_readmes_show_only_commands_that_a_walkthrough_runs():
    tested = {words for names in WALKTHROUGHS for words in walkthrough(names)}
    for page in READMES:
        assert set() < set(mmext_commands(page)) <= tested, page


def test_the_commands_flags_and_configs_exist():
    commands = get_command(app).commands
    targets = re.findall(r"^([\w-]+):", (REPO / "Makefile").read_text(), re.M)
    toolbox_flags = {"--amp", "--cfg-options", "--out", "--resume", "--show-dir", "--work-dir"}
    for page in PAGES:
        text = page.read_text()
        for _, name, *args in mmext_commands(page):
            known = {flag for p in commands[name].params for flag in (*p.opts, *p.secondary_opts)}
            known |= toolbox_flags if name in ("train", "test") else set()
            assert {arg for arg in args if arg[:2] == "--"} <= {*known, "--help"}, (page, name)
        made = [words[1] for block in shell_blocks(page) for words in block if "make" in words[:1]]
        assert {*made, *re.findall(r"`make ([\w-]+)", text)} <= set(targets), page
        configs = re.findall(r"(?<![\w*-])[a-z][\w-]+_\d+xb\d+-[a-z\d_-]+(?![\w*{-])", text)
        assert set(configs) <= shipped_configs().keys(), page


def test_the_readmes_show_only_current_measurements():
    def figures(text):
        return set(re.findall(r"\d+(?:[.,]\d+)*", text))

    measured = figures((REPO / "docs/measurements.md").read_text())
    for page in READMES:
        section = re.search(r"^## (Headline|Measured).*?^## ", page.read_text(), re.S | re.M)[0]
        rows = re.findall(r"^\|.*", re.sub(r"\]\(.*?\)", "", section), re.M)
        assert set() < figures("\n".join(rows)) <= measured, page


def test_links_lead_somewhere():
    """The docs' build checks more, but it does not see the pages outside ``docs``."""
    for page in (page for page in PAGES if REPO / "docs" not in page.parents):
        for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            path = page.parent / target if target else page
            assert path.exists(), (page, target)
            if anchor:
                titles = re.findall(r"^#+ (.*)", path.read_text().lower(), re.M)
                assert anchor in [title.replace(" ", "-") for title in titles], (page, anchor)


def test_the_model_index_lists_real_configs_and_no_weights():
    for name in yaml.safe_load((REPO / "model-index.yml").read_text())["Import"]:
        metafile = yaml.safe_load((REPO / name).read_text())
        assert (REPO / metafile["Collections"][0]["README"]).is_file()
        for model in metafile["Models"]:
            assert (REPO / model["Config"]).is_file()
            assert "Weights" not in model
