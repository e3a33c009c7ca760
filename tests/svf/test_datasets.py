import shutil

import numpy as np
import pytest
import torch
from mmengine.registry import DefaultScope
from mmseg.registry import DATASETS
from PIL import Image

from mmext.data.masks import read_binary_mask, read_label_map
from mmext.demo.scenes import CLASSES
from mmext_svf.datasets import Coco20i, Fss1000, OwnMasks, Pascal5i, collection
from mmext_svf.datasets.transforms import FitToCanvas, ForegroundCrop, as_sample
from tests.helpers import lay_out
from tests.svf.layouts import write_coco, write_fss, write_pascal

SHAPE = np.tri(6, 8, dtype=np.uint8)


def dataset(root, split="val", type="EpisodeDataset", images=(), **options):
    images = dict(type="OwnMasks", data_root=str(root), **dict(images))
    with DefaultScope.overwrite_default_scope("mmseg"):
        return DATASETS.build(dict(type=type, images=images, split=split, pipeline=[], **options))


def with_palette(indices, colours):
    image = Image.fromarray(indices)
    image.putpalette(np.ravel(colours).tolist())
    return image


@pytest.fixture
def picture(tmp_path):
    Image.new("RGB", (8, 6)).save(tmp_path / "a.jpg")
    return str(tmp_path / "a.jpg")


@pytest.mark.parametrize(
    "mask",
    [
        *(Image.fromarray(SHAPE * value) for value in (1, 7, 255)),
        *(Image.fromarray(SHAPE.astype(np.uint16) * value) for value in (1, 255, 65535)),
        Image.fromarray(SHAPE > 0),
        Image.fromarray(np.where(SHAPE, 200, 40).astype(np.uint8)),
        Image.fromarray(SHAPE * 255).convert("RGB"),
        Image.fromarray(SHAPE * 255).convert("RGBA"),
        Image.fromarray(np.dstack([0 * SHAPE] * 3 + [255 * SHAPE])),
        with_palette(SHAPE, [(0, 0, 0), (128, 0, 0)]),
        with_palette(1 - SHAPE, [(255, 255, 255), (0, 0, 0)]),
        with_palette(1 - SHAPE, [(255, 0, 0), (0, 0, 0)]),
        with_palette(SHAPE * 2, [(0, 0, 0), (128, 0, 0), (64, 64, 64)]),
    ],
)
def test_binary_masks_as_people_save_them(tmp_path, picture, mask):
    mask.save(tmp_path / "a.png")
    np.testing.assert_array_equal(read_binary_mask(tmp_path / "a.png", picture), SHAPE)


def test_label_maps_as_people_save_them(tmp_path, picture):
    labels = SHAPE * np.array([1, 1, 2, 2, 255, 3, 3, 3], np.uint8)
    greys, indices = np.unique(labels, return_inverse=True)
    for mask in (
        Image.fromarray(labels),
        Image.fromarray(labels).convert("RGB"),
        Image.fromarray(labels.astype(np.uint16)),
        Image.fromarray(np.where(labels == 255, 65535, labels.astype(np.uint16))),
        with_palette(labels, np.random.default_rng(0).integers(256, size=(256, 3))),
        with_palette(indices.reshape(labels.shape).astype(np.uint8), greys.repeat(3)),
    ):
        mask.save(tmp_path / "a.png")
        np.testing.assert_array_equal(read_label_map(tmp_path / "a.png", picture, 3), labels)
    with pytest.raises(ValueError, match=r"a\.png holds the value 3, but there are 2 classes"):
        read_label_map(tmp_path / "a.png", picture, 2)
    with pytest.raises(ValueError, match=r"a\.png should mark one class"):
        read_binary_mask(tmp_path / "a.png", picture)


def test_a_grey_entry_of_a_colour_palette_is_still_a_class(tmp_path, picture):
    with_palette(SHAPE * 2, [(0, 0, 0), (128, 0, 0), (3, 3, 3)]).save(tmp_path / "a.png")
    np.testing.assert_array_equal(read_label_map(tmp_path / "a.png", picture, 3), SHAPE * 2)


@pytest.mark.parametrize(
    "mask",
    [
        np.maximum(SHAPE * 255, np.eye(6, 8, 7, np.uint8)),
        np.dstack([SHAPE * 0 + 255, *[255 - SHAPE * 255] * 2]),
    ],
    ids=["a stray pixel", "red on white"],
)
def test_an_ambiguous_binary_mask_is_named(tmp_path, picture, mask):
    Image.fromarray(mask).save(tmp_path / "a.png")
    with pytest.raises(ValueError, match=r"a\.png"):
        read_binary_mask(tmp_path / "a.png", picture)


def test_class_folders_that_only_val_has_are_the_novel_classes(tmp_path):
    lay_out(
        tmp_path,
        "masks/x",
        *(f"images/{name}/1.jpg" for name in ("train/a", "train/c", "val/b", "val/d")),
    )
    for split in ("train", "test"):
        own = OwnMasks(tmp_path, split)
        assert (own.names(own.base), own.names(own.novel), own.folds) == (["a", "c"], ["b", "d"], 1)


@pytest.mark.parametrize("drawn_upright", [False, True])
def test_masks_follow_a_turned_photo(tmp_path, drawn_upright):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(SHAPE * 255).save(tmp_path / "a.jpg", exif=exif)
    upright = np.rot90(SHAPE, -1)
    Image.fromarray(upright if drawn_upright else SHAPE).save(tmp_path / "a.png")
    np.testing.assert_array_equal(read_binary_mask(tmp_path / "a.png", tmp_path / "a.jpg"), upright)


@pytest.mark.parametrize(
    ("spoil", "options", "message"),
    [
        (lambda path: Image.new("L", (5, 5)).save(path), {}, r"003\.png is 5x5, but .*003\.jpg"),
        (lambda path: Image.new("RGB", (48, 24), "red").save(path), {}, r"003\.png is in colour"),
        (lambda path: path.write_bytes(path.read_bytes()[:60]), {}, r"003\.png"),
        (lambda path: path.unlink(), {}, "has no file for 003"),
        (lambda path: None, dict(shots=4), rf"need 5 pictures.*{CLASSES[0]} \(4\)"),
        (lambda path: None, dict(images=dict(novel_classes=["cat"])), r"names \['cat'\]"),
        (lambda path: None, dict(images=dict(fold=4)), "from 0 to 3; got 4"),
    ],
)
def test_bad_data_is_named_before_any_episode(tmp_path, scenes, spoil, options, message):
    root = shutil.copytree(scenes, tmp_path / "data")
    spoil(root / "masks/val/003.png")
    with pytest.raises((ValueError, OSError), match=message):
        dataset(root, **options)


def test_the_own_layouts_agree(tmp_path, scenes):
    plain = OwnMasks(scenes, "val")
    voc, folders = tmp_path / "voc", tmp_path / "folders"
    shutil.copytree(scenes / "images/val", voc / "JPEGImages")
    shutil.copytree(scenes / "masks/val", voc / "SegmentationClass")
    (voc / "ImageSets/Segmentation").mkdir(parents=True)
    (voc / "ImageSets/Segmentation/train.txt").write_text("000\r\n", "utf-8-sig")
    (voc / "ImageSets/Segmentation/val.txt").write_text("002\r\n\r\n001\r\n", "utf-8-sig")
    listed = OwnMasks(voc, "val", classes=["background", *CLASSES])
    assert (listed.pixels != plain.pixels[[1, 2]]).nnz == 0

    for index, label in zip(*plain.pixels[:, 1:].nonzero(), strict=True):
        for part in ("images", "masks"):
            (folders / part / CLASSES[label]).mkdir(parents=True, exist_ok=True)
        shutil.copy(plain.items[index].picture, folders / "images" / CLASSES[label])
        mask = Image.fromarray(plain.read_mask(index) == label + 1)
        mask.save(folders / "masks" / CLASSES[label] / f"{index:03}.png")
    binary = OwnMasks(folders, "val", classes=CLASSES)
    np.testing.assert_array_equal(binary.pixels.sum(0)[1:], plain.pixels.sum(0)[1:])
    assert OwnMasks(folders, "val").classes == sorted(CLASSES)


def test_the_benchmarks_classes_and_pictures(tmp_path):
    pascal = Pascal5i(write_pascal(tmp_path / "voc"), "train", fold=1)
    assert pascal.names(pascal.novel) == ["bus", "car", "cat", "chair", "cow"]
    assert len(pascal.items) == 140

    root = write_coco(tmp_path / "coco", pngs=True)
    painted, ready = (Coco20i(root, "val", 0, masks) for masks in ("json", None))
    assert ready.names(ready.novel)[:3] == ["person", "airplane", "boat"]
    assert len(ready.novel) == 20
    assert ready.items[0].mask.endswith(".png")
    for i in range(0, 112, 9):
        np.testing.assert_array_equal(painted.read_mask(i), ready.read_mask(i))

    train, test = (Fss1000(write_fss(tmp_path / s), s) for s in ("train", "test"))
    assert (len(train.items), len(test.items)) == (19, 10)
    assert (test.names(test.base), test.names(test.novel)) == (
        ["abacus", "peregine_falcon"],
        ["cup"],
    )


def test_the_cached_index_follows_the_files(tmp_path, scenes, monkeypatch):
    monkeypatch.setattr(collection, "_CACHED_FROM", 1)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    root = shutil.copytree(scenes, tmp_path / "data")
    first, second = (OwnMasks(root, "val").pixels for _ in range(2))
    assert (first != second).nnz == 0
    assert len(list((tmp_path / "cache/mmext").iterdir())) == 1
    Image.new("L", (48, 24), 5).save(root / "masks/val/000.png")
    assert OwnMasks(root, "val").pixels[0, 5] == 48 * 24


def test_episodes_depend_on_seed_and_index_alone(scenes):
    first, second, other = (dataset(scenes, shots=2, episodes=30, seed=s) for s in (1, 1, 2))
    episodes = [first.episode(i) for i in range(30)]
    assert episodes == [second.episode(i) for i in reversed(range(30))][::-1]
    assert episodes != [other.episode(i) for i in range(30)]
    for i, episode in enumerate(episodes):
        assert len({episode.query, *episode.supports}) == 3
        assert episode.label in first.images.novel
        item = first[i]
        masks = torch.cat([item["data_samples"].gt_sem_seg.data, item["inputs"]["support_masks"]])
        for index, mask in zip([episode.query, *episode.supports], masks, strict=True):
            assert mask.any()
            np.testing.assert_array_equal(mask, first.images.read_mask(index) == episode.label)
    control = dataset(scenes, wrong_supports=True)
    assert all(e.label != e.support_label for e in map(control.episode, range(len(control))))


@pytest.mark.parametrize("novel_images", ["drop", "background"])
def test_no_novel_label_is_trained_on_in_either_stage(tmp_path, scenes, novel_images):
    root = shutil.copytree(scenes, tmp_path / "data")
    mixed = np.asarray(Image.open(root / "masks/val/001.png")).copy()
    mixed[:2], mixed[-1] = 1, 255
    shutil.copy(root / "images/val/001.jpg", root / "images/train/mixed.jpg")
    Image.fromarray(mixed).save(root / "masks/train/mixed.png")
    episodes, base = (
        dataset(root, "train", kind, novel_images=novel_images)
        for kind in ("EpisodeDataset", "BaseClassDataset")
    )
    drawn = [episodes.episode(i, seed) for i in range(len(episodes)) for seed in range(9)]
    assert {episode.label for episode in drawn} == set(range(4, 13))
    used = {index for episode in drawn for index in (episode.query, *episode.supports)}
    assert (12 in used) == (12 in base.indices) == (novel_images == "background")
    for position, index in enumerate(base.indices):
        labels = base.images.read_mask(index)
        expected = np.where(labels < 0, 255, np.maximum(labels - 3, 0))
        np.testing.assert_array_equal(base[position]["gt_seg_map"], expected)


def test_crops_keep_the_foreground_and_stay_aligned():
    np.random.seed(0)
    mask = np.zeros((20, 90), np.uint8)
    mask[5:15, 40:50] = 1
    for _ in range(10):
        out = ForegroundCrop((30, 40))(as_sample(np.dstack([mask * 200] * 3), mask))
        assert (out["gt_seg_map"] == 1).sum() >= 85
        assert (out["gt_seg_map"][[0, -1]] == 255).all()
        np.testing.assert_array_equal(out["img"][..., 0] == 200, out["gt_seg_map"] == 1)


def test_the_authors_canvas_is_black_and_rounded():
    white = np.full((375, 500, 3), 255, np.uint8)
    out = FitToCanvas(473, authors_protocol=True)(as_sample(white, white[..., 0] // 255))
    assert (out["img"].shape, out["content_shape"]) == ((473, 473, 3), (352, 472))
    assert out["img"].sum() == 255 * 3 * 352 * 472
    assert (out["gt_seg_map"][352:] == 255).all()
