"""Masks as people save them."""

import io
import os

import numpy as np
import pytest
import torch
from PIL import Image, ImageDraw

from mmext.data import masked_images
from mmext.data.legends import Legend, find_legend
from mmext.data.masks import read_binary_mask, read_label_map

SHAPE = np.tri(6, 8, dtype=np.uint8)


def with_palette(indices, colours):
    image = Image.fromarray(indices)
    image.putpalette(np.ravel(colours).tolist())
    return image


@pytest.fixture
def photo(tmp_path):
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
def test_binary_masks_as_people_save_them(tmp_path, photo, mask):
    mask.save(tmp_path / "a.png")
    np.testing.assert_array_equal(read_binary_mask(tmp_path / "a.png", photo), SHAPE)


def test_label_maps_as_people_save_them(tmp_path, photo):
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
        np.testing.assert_array_equal(
            read_label_map(tmp_path / "a.png", photo, Legend.of("abc")), labels
        )
    with pytest.raises(ValueError, match=r"a\.png holds the value 3, but there are 2 classes"):
        read_label_map(tmp_path / "a.png", photo, Legend.of("ab"))
    with pytest.raises(ValueError, match=r"a\.png should mark one class"):
        read_binary_mask(tmp_path / "a.png", photo)


def test_a_grey_entry_of_a_colour_palette_is_still_a_class(tmp_path, photo):
    with_palette(SHAPE * 2, [(0, 0, 0), (128, 0, 0), (3, 3, 3)]).save(tmp_path / "a.png")
    np.testing.assert_array_equal(
        read_label_map(tmp_path / "a.png", photo, Legend.of("abc")), SHAPE * 2
    )


@pytest.mark.parametrize(
    "mask",
    [
        np.maximum(SHAPE * 255, np.eye(6, 8, 7, np.uint8)),
        np.dstack([SHAPE * 0 + 255, *[255 - SHAPE * 255] * 2]),
    ],
    ids=["a stray pixel", "red on white"],
)
def test_an_ambiguous_binary_mask_is_named(tmp_path, photo, mask):
    Image.fromarray(mask).save(tmp_path / "a.png")
    with pytest.raises(ValueError, match=r"a\.png"):
        read_binary_mask(tmp_path / "a.png", photo)


@pytest.mark.parametrize("drawn_upright", [False, True])
def test_masks_follow_a_turned_photo(tmp_path, drawn_upright):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(SHAPE * 255).save(tmp_path / "a.jpg", exif=exif)
    upright = np.rot90(SHAPE, -1)
    Image.fromarray(upright if drawn_upright else SHAPE).save(tmp_path / "a.png")
    np.testing.assert_array_equal(read_binary_mask(tmp_path / "a.png", tmp_path / "a.jpg"), upright)


def test_tiff_masks_are_turned_and_lose_no_page(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    image = Image.fromarray(SHAPE)
    image.save(path := tmp_path / "a.tif", exif=exif)
    np.testing.assert_array_equal(read_label_map(path, path, Legend.of("a")), np.rot90(SHAPE, -1))
    image.save(path, save_all=True, append_images=[image])
    with pytest.raises(ValueError, match=r"a\.tif has several pages"):
        read_label_map(path, image, Legend.of("a"))


def disc(colour, ground, mode="RGB", other=None):
    """A disc with smoothed edges, and perhaps a bar of another colour."""
    image = Image.new(mode, (384, 256), ground)
    ImageDraw.Draw(image).ellipse((40, 40, 200, 200), colour)
    if other:
        ImageDraw.Draw(image).rectangle((260, 40, 340, 200), other)
    return image.resize((96, 64), Image.Resampling.BOX)


def as_jpeg(image):
    image.save(stream := io.BytesIO(), "JPEG", quality=80)
    return Image.open(stream)


def with_alpha(image, alpha):
    image = image.convert("RGBA")
    image.putalpha(Image.fromarray(np.broadcast_to(alpha, DISC.shape).astype(np.uint8)))
    return image


DISC = np.asarray(disc(255, 0, "L")) >= 128
PHOTO = np.random.default_rng(0).integers(256, size=(64, 96, 3), dtype=np.uint8)
WHITE_DISC = disc("white", "black")


def assert_is_disc(mask):
    assert np.count_nonzero(mask != DISC) <= 36  # of an edge of 130 pixels


@pytest.mark.parametrize(
    "mask",
    [
        with_alpha(WHITE_DISC, 255 - np.eye(64, 96)),
        with_alpha(WHITE_DISC, 255 * np.tri(64, 96, 80)),
        with_alpha(WHITE_DISC, 0),
        with_alpha(Image.fromarray(PHOTO), 255 * DISC),
        with_alpha(Image.new("RGB", (96, 64), "red"), 90 * DISC),
        with_alpha(disc("red", "white"), 255 * DISC),
        disc("black", (0, 0, 0, 0), "RGBA"),
        disc((0, 0, 100), "black"),
        disc("red", "white"),
        disc((253, 231, 36), (68, 1, 84)),
        as_jpeg(WHITE_DISC.convert("L")),
        as_jpeg(disc("red", "black")),
        as_jpeg(disc("blue", "white")),
        DISC,
        DISC * np.float32(0.9),
        DISC.astype(np.int64),
        torch.from_numpy(DISC)[None],
        np.asarray(WHITE_DISC),
    ],
)
def test_paint_of_any_kind_gives_its_shape(mask):
    assert_is_disc(read_binary_mask(mask, PHOTO))


@pytest.mark.parametrize(
    ("mask", "name"),
    [
        (disc("black", "white"), "#000000"),
        (as_jpeg(disc("black", "white")), "#000000"),
        (disc("red", "black", other="lime"), "#ff0000"),
        (disc((128, 0, 0), "black", other=(192, 0, 0)), "#800000"),
        (disc("red", (0, 0, 0, 0), "RGBA", other="blue"), "#ff0000"),
        (as_jpeg(disc("red", "black", other="blue")), "#ff0000"),
        (as_jpeg(disc(255, 0, "L", other=128)), "#ffffff"),
        (np.where(DISC, 200, 100 * (np.arange(96) > 70)), "200"),
        (np.where(DISC, 300, 600 * (np.arange(96) > 70)), "300"),
        (np.where(DISC, 2, np.arange(96) > 70), "2"),
    ],
)
def test_a_mask_with_two_readings_needs_the_class(mask, name):
    with pytest.raises(ValueError, match="--name of segment"):
        read_binary_mask(mask, PHOTO, "object")
    assert_is_disc(read_binary_mask(mask, PHOTO, name))


LABELS = SHAPE * np.array([1, 1, 2, 2, 0, 0, 0, 0], np.uint8)
COLOURS = np.array([(0, 0, 0), (250, 50, 83), (128, 128, 128)], np.uint8)
CVAT = "# label:color_rgb:parts:actions\nant:250,50,83::\nbackground:0,0,0::\nbee:128,128,128::\n"


@pytest.mark.parametrize(
    ("file", "text", "mask"),
    [
        ("classes.txt", "\ufeffant\r\n\r\nbee \r\n", Image.fromarray(LABELS)),
        ("labels.txt", "__ignore__\n_background_\nant\nbee", with_palette(LABELS, COLOURS)),
        ("_classes.csv", "Pixel Value, Class\n0, background\n7, bee\n3, ant", None),
        ("_classes.csv", "3;ant\n7;bee\n;", None),
        ("labelmap.txt", CVAT, Image.fromarray(COLOURS[LABELS])),
        ("labelmap.txt", CVAT, with_palette(2 - LABELS, COLOURS[::-1])),
        ("labelmap.txt", CVAT, Image.fromarray(LABELS)),
    ],
)
def test_a_legend_names_the_values_or_colours(tmp_path, photo, file, text, mask):
    (tmp_path / file).write_text(text, "utf-8")
    (tmp_path / "masks").mkdir()
    path = tmp_path / "masks/a.png"
    (mask or Image.fromarray(np.array([0, 3, 7], np.uint8)[LABELS])).save(path)
    legend = find_legend(tmp_path)
    assert legend.names == ("ant", "bee")
    np.testing.assert_array_equal(read_label_map(path, photo, legend), LABELS)
    np.testing.assert_array_equal(read_binary_mask(path, photo, "bee"), LABELS == 2)


def test_a_label_map_of_another_class_is_not_taken_for_this_one(tmp_path, photo):
    (tmp_path / "classes.txt").write_text("ant\nbee")
    (tmp_path / "bee").mkdir()
    for path in ("bee.png", "bee/a.png"):
        Image.fromarray(SHAPE).save(tmp_path / path)
        np.testing.assert_array_equal(read_binary_mask(tmp_path / path, photo, "bee"), SHAPE)
    Image.fromarray(SHAPE).save(tmp_path / "a.png")
    with pytest.raises(ValueError, match=r"other classes of .*classes\.txt, but not bee"):
        read_binary_mask(tmp_path / "a.png", photo, "bee")


def test_a_colour_that_the_legend_lacks_is_named(tmp_path, photo):
    (tmp_path / "labelmap.txt").write_text(CVAT)
    with pytest.raises(ValueError, match=r"colour \(9, 8, 7\), which .*labelmap\.txt lacks"):
        read_label_map(Image.new("RGB", (8, 6), (9, 8, 7)), photo, find_legend(tmp_path))


def test_a_half_precision_tensor_is_a_mask_too(photo):
    mask = torch.tensor(SHAPE, dtype=torch.bfloat16)[None]
    np.testing.assert_array_equal(read_binary_mask(mask, photo), SHAPE)


def test_cached_counts_see_a_mask_replaced_with_its_size_and_time(tmp_path, photo, monkeypatch):
    monkeypatch.setattr(masked_images, "_CACHED_FROM", 1)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    mask = tmp_path / "mask.bmp"
    for label in (1, 2):
        Image.new("L", (8, 6), label).save(tmp_path / "new.bmp")
        os.utime(tmp_path / "new.bmp", (1, 1))
        os.replace(tmp_path / "new.bmp", mask)
        image = masked_images.MaskedImage(photo, str(mask))
        assert masked_images.count_pixels([image], Legend.of("ab"))[0, label] == 48
