"""Segmenting by examples, with the real DINOv2 on the photos that scikit-learn ships."""

import csv
import json
import sys
from pathlib import Path

import cv2
import numpy as np
import pytest
import torch
from PIL import Image
from sklearn.datasets import load_sample_image
from sklearn.linear_model import Ridge
from torch.nn import functional as F
from typer.testing import CliRunner

from mmext.data.annotations import read_annotations, shapes
from mmext.data.annotations.writing import find_regions
from mmext.data.labelled import read_labelled
from mmext.data.masks import IGNORE
from mmext.messages import StackError
from mmext_app.main import app
from mmext_svf.apis import Box, FewShotInferencer
from mmext_svf.apis.supports import read_supports
from mmext_svf.core.concepts import Example, learn, score
from mmext_svf.core.drawing import Scores, Survey, draw
from mmext_svf.core.edges import follow_colours
from mmext_svf.core.reference import Reference
from mmext_svf.core.tiles import cut

SIZE = 140
PAGODA, FLOWER = (np.array(load_sample_image(f"{name}.jpg")) for name in ("china", "flower"))


def _petals():
    orange = np.uint8(FLOWER[..., 0].astype(int) > FLOWER[..., 1].astype(int) + 20)
    outline = max(cv2.findContours(orange, cv2.RETR_EXTERNAL, 1)[0], key=cv2.contourArea)
    return cv2.fillPoly(np.zeros_like(orange), [outline], 1) > 0


PETALS = _petals()
SKY = np.zeros(PAGODA.shape[:2], np.uint8)
SKY[:190], SKY[:150, 300:] = IGNORE, 1


def iou(found, truth):
    return (found & truth).sum() / (found | truth).sum()


def with_flower(image, left, top, scale):
    """Return a copy with the flower pasted in, mirrored, and its mask."""
    x, y, width, height = cv2.boundingRect(PETALS.view(np.uint8))
    part, alpha = (
        cv2.resize(
            np.uint8(whole[y : y + height, x : x + width][:, ::-1]), None, None, scale, scale
        )
        for whole in (FLOWER, PETALS)
    )
    image, mask = image.copy(), np.zeros(image.shape[:2], bool)
    mask[top : top + len(alpha), left : left + alpha.shape[1]] = alpha
    image[mask] = part[alpha > 0]
    return image, mask


QUERY, TRUTH = with_flower(PAGODA, 380, 170, 0.7)


@pytest.fixture(scope="module")
def model():
    return FewShotInferencer(device="cpu", size=SIZE)


@pytest.fixture
def encoded(model, monkeypatch):
    """The number of images that the backbone has seen, as a list's length."""
    calls, backbone = [], model.model.backbone
    encode = backbone.encode
    monkeypatch.setattr(backbone, "encode", lambda *args: calls.append(1) or encode(*args))
    return calls


def test_a_class_is_found_where_it_is_and_nowhere_else(model):
    supports = dict(flower=[(FLOWER, PETALS)])
    shown, lacking = model.segment([QUERY, PAGODA], supports)
    assert iou(shown.labels == 1, TRUTH) > 0.85
    assert lacking.presence[0] < 0.2 < 0.8 < shown.presence[0]
    assert not lacking.labels.any()
    (strict,) = model.segment(QUERY, supports, threshold=shown.presence[0] + 1e-3)
    assert strict.presence == shown.presence
    assert not strict.labels.any()
    predictor = model.predictor
    flower = predictor.encode([(FLOWER[..., ::-1].copy(), PETALS.view(np.uint8))])
    np.testing.assert_array_equal(predictor(QUERY[..., ::-1].copy(), [flower]), shown.labels)


def test_a_box_does_nearly_as_well_as_a_mask(model):
    x, y, width, height = cv2.boundingRect(PETALS.view(np.uint8))
    (labels,) = model(QUERY, dict(flower=[(FLOWER, Box(x, y, x + width, y + height))]))
    assert iou(labels == 1, TRUTH) > 0.8


def test_a_class_may_fill_its_support_and_its_query(model):
    trees = PAGODA[300:, 400:]
    supports = dict(trees=[(trees[:, :120], np.ones((127, 120), bool))])
    filled, other = model([trees[:, 120:], PAGODA[:120, 400:]], supports)
    assert filled.mean() > 0.9
    assert not other.any()


def test_small_objects_are_found_in_tiles_and_large_ones_need_none(model, encoded):
    supports = dict(flower=[with_flower(PAGODA[:400, :400], 200, 200, 0.45)])
    large, truth = with_flower(np.tile(PAGODA, (2, 2, 1)), 670, 360, 0.45)  # where tiles meet
    tiled, whole = (next(model(large, supports, tile=tile)) == 1 for tile in (None, 0))
    assert iou(tiled, truth) > max(0.75, iou(whole, truth) + 0.1)

    encoded.clear()
    enlarged, truth = (cv2.resize(np.uint8(part), None, None, 3, 3) for part in (QUERY, TRUTH))
    assert iou(next(model(enlarged, supports)) == 1, truth > 0) > 0.85
    assert len(encoded) == 2


def test_a_small_object_in_a_large_support_sets_the_tiles(model):
    image, mask = with_flower(np.tile(PAGODA[..., ::-1], (2, 2, 1)), 100, 100, 0.3)
    assert model.predictor.encode([(image, mask.view(np.uint8))]).tile == 512


def test_the_command_takes_a_folder_and_its_results_read_back(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    files = {
        "in/shown.png": QUERY,
        "in/more/none.png": PAGODA[330:, 400:],
        "own/images/a.png": FLOWER,
        "own/masks/a.png": np.uint8(PETALS),
        "own/images/b.png": PAGODA,
        "own/masks/b.png": np.where(SKY == 1, 2, SKY).astype(np.uint8),
    }
    for name, array in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(array).save(name)
    Path("own/classes.txt").write_text("=flower\n天空\n", "utf-8")
    line = f"segment in --supports own --size {SIZE} --out out --json --device cpu"
    result = json.loads(CliRunner().invoke(app, line.split(), catch_exceptions=False).stdout)
    assert "mix with the input" in str(
        CliRunner().invoke(app, [*line.split(), "--out", "own/out"]).exception
    )
    assert "../in/shown.png" in Path("out/presence.csv").read_text("utf-8")
    assert [row["pictures"] for row in result["classes"]] == [1, 1]

    labels = np.asarray(Image.open("out/masks/shown.png"))
    assert iou(labels == 1, TRUTH) > 0.85
    assert (labels[SKY == 1] == 2).mean() > 0.9
    with open("out/presence.csv", encoding="utf-8-sig") as file:
        rows = [(r["class"], float(r["presence"]) > 0.5, r["pixels"]) for r in csv.DictReader(file)]
    flower, sky = (str((labels == label).sum()) for label in (1, 2))
    names = "'=flower", "天空"
    assert rows == list(
        zip(names * 2, (False, False, True, True), ("0", "0", flower, sky), strict=True)
    )

    picked = read_labelled(Path("own"), classes=["天空"])
    assert [(picked.labels(i) == 1).sum() for i in picked.images] == [0, (SKY == 1).sum()]

    again = read_labelled(Path("out/labelme"), classes=["=flower", "天空"])
    none, shown = sorted(map(again.labels, again.images), key=len)
    assert not none.any()
    assert (shown != labels).mean() < 0.003
    coco = read_annotations(Path("out/coco.json"))
    assert Path(coco.images[1].path).samefile("in/shown.png")
    drawn = [
        shapes.decode(o.outline, 427, 640) for o in coco.images[1].objects if o.name == "=flower"
    ]
    assert iou(np.any(drawn, 0), labels == 1) > 0.98

    overlay = np.asarray(Image.open("out/overlays/shown.jpg")).astype(int)
    for colour in ((31, 119, 180), (255, 127, 14)):  # each has a swatch below the image
        assert (abs(overlay[len(labels) :] - colour).max(2) < 40).sum() > 30


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--image a.png --box 1,2,3", "LEFT,TOP,RIGHT,BOTTOM"),
        ("--image a.png --box 1,2,30,40 --mask a.png", "masks or boxes"),
        ("--image a.png --mask a.png --supports .", "not both"),
        ("--supports nowhere", "no file or folder nowhere"),
    ],
)
def test_the_command_names_a_slip(tmp_path, monkeypatch, options, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "a.png").touch()
    assert message in str(
        CliRunner().invoke(app, ["segment", str(tmp_path), *options.split()]).exception
    )


def test_names_pick_class_folders_and_unlabelled_images_are_no_negatives(tmp_path):
    for name in ("images/cat", "images/dog", "masks/cat", "masks/dog", "yolo/images"):
        (tmp_path / name).mkdir(parents=True)
        Image.fromarray(np.eye(8, dtype=bool)).save(tmp_path / name / "1.png")
    yolo = (tmp_path / "yolo").rename(tmp_path.with_name("yolo"))
    (dog,) = read_supports(tmp_path, ["dog"]).images
    assert Path(dog.path).parent.name == "dog"
    with pytest.raises(ValueError, match="Did you mean 'cat'"):
        read_supports(tmp_path, ["Cats"])

    (yolo / "labels").mkdir()
    (yolo / "labels/2.txt").write_text("0 0.5 0.5 0.5 0.5")
    Image.new("RGB", (8, 8)).save(yolo / "images/2.png")
    (boxed,) = read_supports(yolo, ["cat"]).images
    assert (Path(boxed.path).name, boxed.boxed) == ("2.png", True)


@pytest.mark.parametrize(("best", "found"), [(3.0, True), (1.0, False)])
def test_one_sure_tile_among_many_is_enough(best, found):
    def scores(value):
        return Scores(torch.full((1, 4, 4), 3 * value), torch.tensor([value]))

    tiles = cut((300, 400), 50)
    survey = Survey(
        scores(-4.0), [(tile, scores(best if tile is tiles[20] else -4.0)) for tile in tiles]
    )
    labels = draw(np.zeros((300, 400, 3), np.uint8), survey).labels
    assert labels[tiles[20].core].any() == labels.any() == found


@pytest.mark.parametrize(("others", "found"), [(3.0, True), (-4.0, False)])
def test_a_doubtful_tile_counts_only_in_a_crowd(others, found):
    tiles = cut((300, 400), 50)
    presences = torch.tensor([-0.5, *[others] * (len(tiles) - 2), 3.0])
    scores = [Scores(torch.full((1, 4, 4), 9.0), presence[None]) for presence in presences]
    survey = Survey(scores[0], list(zip(tiles, scores, strict=True)))
    labels = draw(np.zeros((300, 400, 3), np.uint8), survey).labels
    assert (labels[5, 5], labels[-5, -5]) == (found, 1)


def test_python_names_a_slip(model, monkeypatch):
    for mask, message in (
        (np.zeros_like(PETALS), "No support shows 'a'"),
        (Box(0.1, 0.1, 0.6, 0.7), "in pixels"),
        (Box(300, 100, 200, 200), "in pixels"),
        (Box(500, 300, 1500, 900), "640x427"),
    ):
        with pytest.raises(ValueError, match=message):
            model(QUERY, dict(a=[(FLOWER, mask)]))
    monkeypatch.setitem(sys.modules, "transformers.models.sam2.modeling_sam2", None)
    with pytest.raises(StackError, match="pip install"):
        FewShotInferencer(device="cpu", refine=True)


def test_a_convolutional_backbone_serves_too():
    model = FewShotInferencer(device="cpu", size=384, backbone="resnet18.tv_in1k")
    shown, lacking = model.segment([QUERY, PAGODA], dict(flower=[(FLOWER, PETALS)]), threshold=0)
    assert iou(shown.labels == 1, TRUTH) > 0.6
    assert lacking.presence < 0.5 < shown.presence


def made_of(*parts):
    """Return features with a column of cells for each vector, and a little noise."""
    cells = torch.stack(parts, 1)[:, None].repeat(1, 6, 1)
    return F.normalize(cells + 0.02 * torch.randn_like(cells), dim=0)


GRASS, ROAD, FUR, WHISKERS, SNOUT = torch.eye(16)[:5]
CAT, DOG = 2 * FUR + WHISKERS, 2 * FUR + SNOUT
PLAIN = Reference(torch.zeros(0, 16), chance=0.07)


def example(parts, values):
    return Example.of(made_of(*parts), np.array([values], np.uint8))


def test_a_concept_is_a_ridge_regression_on_the_known_cells():
    features, mask = F.normalize(torch.randn(16, 5, 6), dim=0), np.zeros((5, 6), np.uint8)
    mask[:2], mask[4] = 1, IGNORE
    x, y = features[:, :4].flatten(1).T.numpy(), mask[:4].ravel()
    expected = Ridge(0.015 * len(x), fit_intercept=False).fit(x, y).coef_
    weight = learn([Example.of(features, mask)], PLAIN).weight
    np.testing.assert_allclose(weight, expected / (x[y > 0] @ expected).mean(), atol=1e-4)


def test_a_negative_or_a_rival_keeps_a_lookalike_out():
    cat, dog = (example([animal, GRASS, GRASS], [1, 0, 0]) for animal in (CAT, DOG))
    queries = [made_of(animal, ROAD, ROAD) for animal in (CAT, DOG)]

    def present(*classes):
        concepts = [learn(examples, PLAIN) for examples in classes]
        return [(score(query, concepts).presence > 0).tolist() for query in queries]

    assert present([cat]) == [[True], [True]]
    assert present([cat, example([DOG, ROAD, GRASS], [0, 0, 0])]) == [[True], [False]]
    assert present([cat], [dog]) == [[True, False], [False, True]]


def test_an_empty_mask_is_a_negative(model):
    supports = dict(flower=[(FLOWER, PETALS)])
    (alone,) = model.segment(PAGODA, supports)
    (given,) = model.segment(PAGODA, supports, negatives=[PAGODA])
    (empty,) = model.segment(PAGODA, dict(flower=[(FLOWER, PETALS), (PAGODA, 0 * SKY)]))
    assert empty.presence == given.presence < alone.presence


def test_edges_move_onto_the_images_and_a_small_object_survives():
    image, truth = np.zeros((160, 160, 3), np.uint8), np.zeros((160, 160), np.uint8)
    cv2.fillPoly(truth, [np.array([[20, 30], [140, 50], [70, 140]])], 1)
    image[truth > 0] = 90, 140, 40
    coarse = F.adaptive_avg_pool2d(torch.tensor(truth)[None].float(), 8)
    plain = F.interpolate(coarse[None], 160, mode="bilinear")[0, 0].numpy()
    assert (
        iou(plain > 0.5, truth > 0)
        < 0.95
        < 0.99
        < iou(follow_colours(coarse, image)[0].numpy() > 0.5, truth > 0)
    )

    logits = torch.full((1, 20, 20), -9.0)
    logits[0, 5, 5] = 3
    assert draw(0 * image, Survey(Scores(logits, torch.ones(1)))).labels[44, 44] == 1


@pytest.mark.parametrize("shape", [(3000, 4000), (1001, 997), (90, 30_000), (600, 800)])
def test_the_cores_of_tiles_cover_each_pixel_once(shape):
    covered, tiles = np.zeros(shape, np.uint8), cut(shape, 512)
    for tile in tiles:
        covered[tile.region][tile.inner] += 1
        assert covered[tile.region].size < 2 * 512**2
    assert (covered == 1).all()
    assert (len(tiles) == 1) == (shape == (600, 800))


def test_polygons_keep_holes_thin_lines_and_single_pixels():
    labels = np.zeros((40, 50), np.uint8)
    labels[5:30, 5:45], labels[10:20, 10:20], labels[10:20, 28:40] = 1, 0, 2
    labels[0, 0], labels[35, 3:], labels[14:16, 14:16] = 2, 1, 1
    painted = np.zeros_like(labels)
    for region in (regions := find_regions(labels)):
        painted[shapes.decode([region.polygon.ravel().tolist()], 40, 50)] += region.label
    assert len(regions) == 5
    assert (painted != labels).sum() <= 8  # at the holes' corners
    assert painted[0, 0] == 2
