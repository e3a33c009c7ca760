"""The image reader, on files as cameras, scanners and drawing programs write them."""

import struct

import cv2
import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image, ImageDraw, TiffImagePlugin

from mmext.data import images
from mmext.data.files import find_images
from mmext.data.images import Rendering, read_image
from mmext.data.masks import read_binary_mask
from mmext.data.reader import measured

RGB = np.random.default_rng(0).integers(256, size=(20, 30, 3), dtype=np.uint8)
GREY = RGB[..., 0]
STORED = {  # as the EXIF standard describes each orientation
    1: lambda a: a,
    2: np.fliplr,
    3: lambda a: np.rot90(a, 2),
    4: np.flipud,
    5: lambda a: a.swapaxes(0, 1),
    6: np.rot90,
    7: lambda a: np.rot90(a, 2).swapaxes(0, 1),
    8: lambda a: np.rot90(a, -1),
}


def rgb(source, rendering=None):
    return read_image(source, rendering)[..., ::-1].astype(int)


def shown(pixels):
    return np.dstack([pixels] * 3) if pixels.ndim == 2 else pixels


def turned(turn):
    exif = Image.Exif()
    exif[274] = turn
    return exif


def write_wide(path, values):
    cv2.imwrite(str(path), values[..., ::-1] if values.ndim == 3 else values)
    return path


def read_set(paths, trained=None):
    rendering = measured(Rendering(), paths, trained)
    return [rgb(path, rendering) for path in paths]


@pytest.mark.parametrize("suffix", ["png", "tif", "pnm"])
@pytest.mark.parametrize("pixels", [GREY, RGB], ids=["grey", "colour"])
@pytest.mark.parametrize("bits", [8, 10, 11, 12, 14, 16])
def test_a_dark_file_is_scaled_like_the_bright_one_of_its_set(tmp_path, suffix, pixels, bits):
    suffix = suffix.replace("pnm", "pgm" if pixels.ndim == 2 else "ppm")
    expected = [pixels // 16, pixels]
    paths = [
        write_wide(tmp_path / f"{i}.{suffix}", (part.astype(np.uint16) + 1 << bits - 8) - 1)
        for i, part in enumerate(expected)
    ]
    for found, wanted in zip(read_set(paths), expected, strict=True):
        assert_allclose(found, shown(wanted), atol=suffix == "ppm" and bits == 16)


@pytest.mark.parametrize(("offset", "kind"), [(7000, "u2"), (29_000, "u2"), (-1000, "i2")])
def test_thermal_counts_span_their_set_in_spite_of_stuck_pixels(tmp_path, offset, kind):
    expected = [np.tile(GREY, (3, 3)), np.tile(GREY, (3, 3)) // 2]
    counts = [(8 * part.astype(int) + offset).astype(kind) for part in expected]
    counts[1][0, :2], expected[1][0, :2] = (np.iinfo(kind).min, np.iinfo(kind).max), (0, 255)
    paths = [write_wide(tmp_path / f"{i}.tif", part) for i, part in enumerate(counts)]
    assert_allclose(read_set(paths), [*map(shown, expected)], atol=1)


def test_a_dark_file_that_was_widened_from_8_bits_stays_dark(tmp_path):
    path = write_wide(tmp_path / "a.png", (GREY // 8).astype(np.uint16) * 257)
    assert_array_equal(rgb(path), shown(GREY // 8))


def test_later_images_get_the_trained_range_unless_they_do_not_fit_it(tmp_path):
    dark = write_wide(tmp_path / "dark.png", (GREY // 8).astype(np.uint16) * 16)
    assert_array_equal(read_set([dark], (0, 4095))[0], shown(GREY // 8))
    for other in ((7000, 9000), (0, 65535)):
        with pytest.raises(ValueError, match=f"value_range={other[0]},{other[1]} .*=0,1023 "):
            read_set([dark], other)
    for wrong in (4095, (5, 5), ("a", "b"), (0, 2**16)):
        with pytest.raises(ValueError, match="value_range is two"):
            Rendering(wrong)


@pytest.mark.filterwarnings("ignore:.*is stored turned")
@pytest.mark.parametrize("turn", STORED)
@pytest.mark.parametrize(
    ("name", "options"), [("a.tif", {}), ("a.tif", dict(compression="tiff_lzw")), ("a.png", {})]
)
def test_every_orientation_is_read_upright_with_its_mask(tmp_path, turn, name, options):
    path, mask = tmp_path / name, tmp_path / f"mask_{name}"
    Image.fromarray(STORED[turn](GREY > 200)).convert("L").save(mask, exif=turned(turn), **options)
    for pixels, expected in ((GREY, GREY), (GREY.astype(np.uint16) * 16, GREY), (RGB, RGB)):
        Image.fromarray(STORED[turn](pixels)).save(path, exif=turned(turn), **options)
        with Image.open(path) as opened:
            assert_array_equal([rgb(path), rgb(opened)], [shown(expected)] * 2)
        assert_array_equal(read_binary_mask(mask, path), GREY > 200)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("name", ["a.jpg", "a.png", "a.webp"])
@pytest.mark.parametrize("tag", [271, 282, 296, 306, 34665, 34853])
def test_a_mistyped_exif_tag_does_no_harm(tmp_path, name, tag):
    stored = Image.fromarray(np.rot90(RGB))
    stored.save(clean := tmp_path / f"clean_{name}", exif=turned(6))
    for kind, count in ((1, 1), (2, 2), (2, 4), (3, 1), (5, 1), (7, 4), (11, 1), (99, 1)):
        entries = {274: (3, 1, 6), 296: (3, 1, 2), tag: (kind, count, 0x37)}
        table = b"".join(struct.pack("<HHII", key, *entries[key]) for key in sorted(entries))
        exif = b"Exif\0\0II*\0" + struct.pack("<IH", 8, len(entries)) + table + bytes(40)
        stored.save(tmp_path / name, exif=exif)
        assert_array_equal(rgb(tmp_path / name), rgb(clean))
        assert read_binary_mask(np.ones((20, 30), bool), tmp_path / name).shape == (20, 30)


@pytest.mark.parametrize("name", ["a.jpg", "a.png", "a.webp"])
def test_unreadable_exif_counts_as_none(tmp_path, name):
    Image.fromarray(RGB).save(tmp_path / name, exif=b"Exif\0\0nonsense")
    assert_array_equal(read_image(tmp_path / name), cv2.imread(str(tmp_path / name)))


@pytest.mark.parametrize("name", ["a.HEIC", "a.avif"])
def test_heic_and_avif_are_found_and_read_upright(tmp_path, name):
    smooth = cv2.resize(RGB[:2, :3], (96, 64))
    Image.fromarray(np.rot90(smooth)).save(tmp_path / name, quality=95, exif=turned(6).tobytes())
    assert find_images(tmp_path) == [name]
    assert np.abs(rgb(tmp_path / name) - smooth).mean() < 3
    (tmp_path / name).write_bytes((tmp_path / name).read_bytes()[:-60])
    with pytest.raises(ValueError, match=f"Cannot read .*{name}"):
        read_image(tmp_path / name)


def drawing(background, fill, outline):
    image = Image.new("RGBA", (40, 30), background)
    ImageDraw.Draw(image).ellipse((5, 5, 20, 25), fill, outline)
    return image


@pytest.mark.filterwarnings("ignore:Palette images")
@pytest.mark.parametrize("mode", ["RGBA", "LA", "P"])
@pytest.mark.parametrize("hidden", [0, 255])
@pytest.mark.parametrize(
    ("fill", "outline", "paper"),
    [("black", None, "white"), ("white", None, "black"), ("white", "black", "white")],
)
def test_a_drawing_is_read_as_on_paper_that_shows_it(tmp_path, mode, hidden, fill, outline, paper):
    clear = drawing((hidden, hidden, hidden, 0), fill, outline)
    clear.convert(mode).save(path := tmp_path / "a.png")
    assert_allclose(rgb(path), drawing(paper, fill, outline).convert("RGB"), atol=3)
    assert_allclose(rgb(path, Rendering(ignore_alpha=True)), clear.convert("RGB"), atol=3)


def test_black_and_white_strokes_both_show_and_unused_alpha_hides_nothing():
    both = drawing((0, 0, 0, 0), "black", None)
    ImageDraw.Draw(both).ellipse((23, 5, 38, 25), "white")
    assert rgb(both)[15, [0, 12, 30], 0].tolist() == [128, 0, 255]
    assert_array_equal(rgb(np.dstack([RGB, 0 * GREY])), RGB)


@pytest.mark.parametrize("name", ["a.tif", "a.png", "a.gif", "a.webp", "a.avif"])
def test_further_pages_and_frames_are_not_lost_in_silence(tmp_path, name):
    first, second = (Image.new("RGB", (16, 16), colour) for colour in ("red", "blue"))
    first.save(path := tmp_path / name, save_all=True, append_images=[second])
    with pytest.raises(ValueError, match=rf"{name} has several pages.*first_frame=True"):
        read_image(path)
    assert_allclose(rgb(path, Rendering(first_frame=True)), first, atol=4)
    with Image.open(path) as opened:
        opened.seek(1)
        assert_allclose(rgb(opened), second, atol=4)


@pytest.mark.parametrize("kind", ["MPO", "TIFF"])
def test_a_preview_is_no_further_page(tmp_path, kind):
    photo, preview = Image.new("RGB", (16, 16), "red"), Image.new("RGB", (8, 8), "blue")
    if kind == "MPO":
        photo.save(tmp_path / "a", kind, save_all=True, append_images=[preview])
    else:
        with TiffImagePlugin.AppendingTiffWriter(tmp_path / "a", new=True) as file:
            photo.save(file, kind)
            file.newFrame()
            preview.save(file, kind, tiffinfo={254: 1})
    assert_allclose(rgb(tmp_path / "a"), photo, atol=2)


@pytest.mark.parametrize("compression", [None, "packbits"])
def test_an_image_above_pillows_limit_is_read_in_bands(tmp_path, monkeypatch, compression):
    Image.fromarray(RGB).save(tmp_path / "a.tif", compression=compression)
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 10)
    monkeypatch.setattr(images, "_BAND", 100)
    assert_array_equal(rgb(tmp_path / "a.tif"), RGB)
    assert Image.MAX_IMAGE_PIXELS == 10


def test_images_in_memory_are_rgb_and_are_left_alone():
    tensor = torch.tensor(RGB).permute(2, 0, 1)
    floats = RGB / 255, (tensor / 255).requires_grad_(), tensor.float()
    wide = RGB.astype(np.uint16) * 257
    for given in (RGB, tensor, Image.fromarray(RGB), tensor.numpy(), tensor.long(), wide, *floats):
        assert_array_equal(rgb(given), RGB)
    assert_array_equal(rgb(GREY), shown(GREY))
    assert_array_equal(rgb(tensor[:1]), shown(GREY))
    assert not np.shares_memory(read_image(RGB), RGB)


@pytest.mark.parametrize(
    "given", [RGB / 127 - 1, RGB / 200, RGB * np.nan, RGB.astype(int) * 16, RGB[..., :2], RGB[:0]]
)
def test_an_array_that_leaves_its_meaning_open_is_refused(given):
    with pytest.raises(ValueError, match="An image"):
        read_image(given)
