"""A session without a browser, with the real DINOv2."""

import base64
import csv
import io
import shutil
import socket
import time

import numpy as np
import pytest
from PIL import Image
from typer.testing import CliRunner

from mmext.backbones.vit import ViTBackbone
from mmext_app.main import app
from mmext_app.studio.marks import Mark
from mmext_app.studio.project import Labels
from mmext_app.studio.studio import open_studio
from mmext_svf.apis import FewShotInferencer
from tests.studio.photos import FLOWER_BOX, SIZE, commands_masks, contents, masks_in, write_photos
from tests.svf.test_segment import PAGODA, PETALS, QUERY, TRUTH, iou

TILE = 480  # only an image larger than the photos is cut


@pytest.fixture(scope="module")
def session(tmp_path_factory):
    root = tmp_path_factory.mktemp("studio")
    folder = write_photos(root / "photos")
    with open_studio(folder, root / "work", False, size=SIZE, tile=TILE, device="cpu") as studio:
        yield studio


@pytest.fixture
def studio(session):
    """With one flower marked. The class before it has no example, so the commands leave it out."""
    settle(session)
    shutil.rmtree(session.library.folder)
    write_photos(session.library.folder)
    session.project.save(Labels(("unused", "flower")), 0.5)
    session.rescan()
    session.editor.mark(session.editor.open("flower.png"), Mark("box", FLOWER_BOX), "flower")
    return session


def settle(studio):
    studio.grid()
    while studio.is_busy:
        time.sleep(0.01)
    assert not studio.ranking.failure


def shown(studio, name):
    return studio.editor.values(studio.editor.open(name))


def tinted(card):
    layer = Image.open(io.BytesIO(base64.b64decode(card.mask.split(",")[1])))
    return np.array(layer)[..., 3] % 255 > 0


def test_a_box_and_a_click_find_the_flower_without_sam(studio):
    assert iou(shown(studio, "flower.png") == 2, PETALS) > 0.85
    studio.editor.clear(sheet := studio.editor.open("query.png"), "flower")
    assert not shown(studio, "query.png").any()
    studio.editor.mark(sheet, Mark("click", [[0.72, 0.6]]), "flower")
    assert iou(shown(studio, "query.png") == 2, TRUTH) > 0.7


def test_what_it_shows_and_exports_is_what_the_command_gives(studio):
    folder, work_dir, editor = studio.library.folder, studio.project.work_dir, studio.editor
    wide = np.hstack([PAGODA, QUERY])
    Image.fromarray(wide).save(folder / "wide.png", compress_level=0)
    before = contents(folder)
    studio.rescan()
    sheet = editor.open("turned.jpg")
    editor.mark(sheet, Mark("outline", [[0.3, 0], [1, 0], [1, 0.3], [0.3, 0.3]]), "unused")
    editor.commit(studio.project.labels.renamed("unused", "sky"))
    studio.set_threshold(0.3)
    settle(studio)
    expected = commands_masks(folder, work_dir, "--threshold", 0.3, "--tile", TILE)
    assert set(np.unique(expected["wide.png"])) == {0, 1, 2}

    gaps = {}
    for row in csv.DictReader((work_dir / "own/presence.csv").read_text().splitlines()):
        gaps.setdefault(row["image"].split("photos/")[1], []).append(float(row["presence"]) - 0.3)
    del gaps["flower.png"], gaps["turned.jpg"]
    cards = studio.grid().cards
    assert [card.name for card in cards] == sorted(gaps, key=lambda n: np.abs(gaps[n]).min())
    for card in cards:
        np.testing.assert_array_equal(shown(studio, card.name), expected[card.name])
        small = Image.fromarray(expected[card.name]).resize(tinted(card).shape[::-1], 0)
        assert iou(tinted(card), np.array(small) > 0) > 0.8

    studio.exports.masks(keeps_labels=False).join()
    np.testing.assert_equal(masks_in(work_dir / "masks_1"), expected)
    for name in ("coco.json", "presence.csv"):
        assert (work_dir / "masks_1" / name).read_text() == (work_dir / "own" / name).read_text()
    studio.exports.masks().join()
    own = {"flower.png": shown(studio, "flower.png"), "turned.png": shown(studio, "turned.jpg")}
    np.testing.assert_equal(masks_in(work_dir / "masks_2"), expected | own)
    assert contents(folder) == before


def test_features_are_computed_once_until_a_file_changes(studio, monkeypatch):
    settle(studio)
    calls, encode = [], ViTBackbone.encode
    monkeypatch.setattr(ViTBackbone, "encode", lambda *args: calls.append(1) or encode(*args))
    studio.rescan()
    settle(studio)
    sheet = studio.editor.open("query.png")
    assert iou(studio.editor.values(sheet) == 2, TRUTH) > 0.7
    assert not calls
    Image.fromarray(PAGODA[::-1]).save(studio.library.folder / "query.png", compress_level=0)
    with pytest.raises(ValueError, match="has changed on the disk"):
        studio.editor.sheet(sheet.ticket)
    settle(studio)
    (card,) = [card for card in studio.grid().cards if card.name == "query.png"]
    assert card.caption.startswith("nothing")
    assert len(calls) == 1


def test_accept_takes_the_mask_that_was_shown_and_undo_takes_it_back(studio):
    editor = studio.editor
    seen = editor.values(sheet := editor.open("query.png"))
    studio.set_threshold(1)  # as another tab might
    for name in studio.library.names:
        editor.open(name)
    editor.accept(editor.sheet(sheet.ticket))
    assert seen.any()
    np.testing.assert_array_equal(shown(studio, "query.png"), seen)
    assert "query.png" not in editor.to_review()
    assert editor.undo() == "query.png"
    assert not shown(studio, "query.png").any()
    first, *others = editor.to_review()
    editor.skip(first)
    assert editor.to_review() == [*others, first]


def test_a_mask_whose_class_another_tab_renamed_is_not_accepted_as_nothing(studio):
    sheet = studio.editor.open("query.png")
    studio.editor.commit(studio.project.labels.renamed("flower", "dahlia"))
    with pytest.raises(ValueError, match="classes have changed"):
        studio.editor.sheet(sheet.ticket)


def test_a_reload_takes_in_renamed_files_and_the_range_of_new_ones(studio):
    folder, label = studio.library.folder, shown(studio, "flower.png")
    studio.editor.clear(studio.editor.open("query.png"))
    (folder / "flower.png").rename(folder / "renamed.png")
    for name, high in (("dark.png", 1023), ("light.png", 4095)):
        Image.fromarray(np.linspace([0] * 32, high, 32).astype(np.uint16)).save(folder / name)
    studio.rescan()
    assert set(studio.project.labels.images) == {"query.png", "renamed.png"}
    studio.editor.undo()
    assert set(studio.project.labels.images) == {"renamed.png"}
    np.testing.assert_array_equal(shown(studio, "renamed.png"), label)
    assert studio.editor.image("dark.png").max() == 1023 // 16


def test_a_changed_file_offers_its_label_again(studio):
    label = shown(studio, "flower.png")
    with (studio.library.folder / "flower.png").open("ab") as file:
        file.write(b"a tag")
    np.testing.assert_array_equal(shown(studio, "flower.png"), label)
    assert studio.warnings() == ["Missing or changed, so their labels are not used: flower.png"]
    studio.editor.accept(studio.editor.open("flower.png"))
    assert list(studio.project.labels.images) == ["flower.png"]
    assert not studio.warnings()


def test_the_fitted_model_finds_the_class(studio):
    studio.exports.model().join()
    path = studio.project.work_dir / "model_1.safetensors"
    assert str(path) in studio.exports.report
    model = FewShotInferencer(path, device="cpu")
    assert model.class_names() == ["flower"]
    assert iou(next(model(QUERY)) == 1, TRUTH) > 0.6


def test_obstacles_are_named_before_anything_loads(tmp_path):
    def refusal(*args):
        return str(CliRunner().invoke(app, ["studio", *map(str, [folder, *args])]).exception)

    (folder := tmp_path / "photos").mkdir()
    work = ["--work-dir", tmp_path / "work"]
    assert f"in {folder}. These are read: " in refusal(*work)
    Image.new("L", (8, 8)).save(folder / "a.png")
    assert "would mix with your images" in refusal("--work-dir", folder / "work")
    assert "no model.decode_head.a." in refusal(*work, "--cfg-options", "model.decode_head.a=1")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        assert f"Port {port} is in use" in refusal(*work, "--port", port)
    assert not (tmp_path / "work").exists()
