import shutil

import numpy as np
import pytest
import torch
from mmengine.registry import DefaultScope
from mmseg.registry import DATASETS
from PIL import Image

from mmext.data import masked_images
from mmext_app.demo.scenes import CLASSES
from mmext_svf.core.canvas import as_sample
from mmext_svf.datasets import Coco20i, Fss1000, OwnMasks, Pascal5i
from mmext_svf.datasets.transforms import FitToCanvas, ForegroundCrop
from tests import exports
from tests.helpers import lay_out
from tests.svf.layouts import write_coco, write_fss, write_pascal


def dataset(root, split="val", type="EpisodeDataset", images=(), **options):
    images = dict(type="OwnMasks", data_root=str(root), **dict(images))
    with DefaultScope.overwrite_default_scope("mmseg"):
        return DATASETS.build(dict(type=type, images=images, split=split, pipeline=[], **options))


def test_class_folders_that_only_val_has_are_the_novel_classes(tmp_path):
    lay_out(
        tmp_path,
        *(
            f"{part}/{name}/1.png"
            for part in ("images", "masks")
            for name in ("train/a", "train/c", "val/b", "val/d")
        ),
    )
    for split in ("train", "test"):
        own = OwnMasks(tmp_path, split)
        assert (own.names(own.base), own.names(own.novel), own.folds) == (["a", "c"], ["b", "d"], 1)


@pytest.mark.parametrize(
    ("spoil", "options", "message"),
    [
        (lambda path: Image.new("L", (5, 5)).save(path), {}, r"003\.png is 5x5, but .*003\.jpg"),
        (lambda path: Image.new("RGB", (48, 24), "red").save(path), {}, r"003\.png is in colour"),
        (lambda path: path.write_bytes(path.read_bytes()[:60]), {}, r"003\.png"),
        (lambda path: path.unlink(), {}, "has no file for 003"),
        (lambda path: None, dict(shots=4), rf"need 5 images.*{CLASSES[0]} \(4\)"),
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
        shutil.copy(plain.items[index].path, folders / "images" / CLASSES[label])
        mask = Image.fromarray(plain.read_mask(index) == label + 1)
        mask.save(folders / "masks" / CLASSES[label] / f"{index:03}.png")
    binary = OwnMasks(folders, "val", classes=CLASSES)
    np.testing.assert_array_equal(binary.pixels.sum(0)[1:], plain.pixels.sum(0)[1:])
    assert OwnMasks(folders, "val").classes == sorted(CLASSES)


@pytest.mark.parametrize("layout", exports.OUTLINES + exports.BOXES + exports.MASKS)
def test_every_export_gives_the_same_episodes(tmp_path, layout):
    options = dict(images=dict(novel_classes="bolt"), novel_images="background")
    root = exports.export(tmp_path, layout)
    train, val = (dataset(root, split, **options) for split in ("train", "val"))
    assert (train.class_counts(), val.class_counts()) == (dict(nut=(4, 4)), dict(bolt=(3, 3)))
    for index, number in enumerate(exports.SPLITS["val"]):
        truth = val[index]["data_samples"].gt_sem_seg.data[0]
        np.testing.assert_array_equal(truth, exports.label_map(number) == 2)


def test_splits_by_other_names_stay_apart_except_for_a_released_run(tmp_path, scenes):
    root = shutil.copytree(scenes, tmp_path / "data")
    for part in ("images", "masks"):
        (root / part / "val").rename(root / part / "valid")
    assert len(OwnMasks(root, "train").items) == 12
    assert len(OwnMasks(root, "train", **OwnMasks.released_options).items) == 12 + 24
    shutil.copy(root / "images/train/000.jpg", root / "images/valid/005.jpg")
    with pytest.raises(ValueError, match=r"same image .*000\.jpg and .*005\.jpg"):
        dataset(root)


def test_black_on_white_masks_need_their_foreground(tmp_path):
    for number, name in enumerate(("bolt", "bolt", "nut")):
        exports.write_image(tmp_path / f"images/{name}/{number}.jpg", number)
        exports.write(tmp_path / f"masks/{name}/{number}.png", exports.label_map(number) != 2)
    with pytest.raises(ValueError, match=r"1\.png has no dark background.* foreground"):
        dataset(tmp_path)
    own = OwnMasks(tmp_path, "val", foreground="#000000")
    np.testing.assert_array_equal(own.read_mask(1), exports.label_map(1) == 2)


def test_fss1000s_odd_masks_are_read_as_hsnet_reads_them(tmp_path):
    greys = np.random.default_rng(0).integers(256, size=(31, 27), dtype=np.uint8)
    Image.fromarray(greys).convert("RGB").save(write_fss(tmp_path) / "cup/1.png")
    expected = torch.nn.functional.interpolate(torch.tensor(greys >= 128).float()[None, None], 20)
    np.testing.assert_array_equal(Fss1000(tmp_path, "test").read_mask(0) > 0, expected[0, 0])


def test_the_benchmarks_classes_and_images(tmp_path):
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
    monkeypatch.setattr(masked_images, "_CACHED_FROM", 1)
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
    Image.new("RGB", (48, 24)).save(root / "images/train/mixed.jpg")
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
