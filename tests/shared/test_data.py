"""Images as people have them, and ``mmext check``."""

import os
import shutil
import struct
import zlib

import numpy as np
import pytest
import torch
from PIL import Image
from typer.testing import CliRunner

from mmext.data.images import read_image
from mmext_app.main import app
from tests.helpers import make_runner

RGB = np.kron(np.random.default_rng(0).integers(256, size=(2, 3, 3)), np.ones((16, 16, 1))).astype(
    np.uint8
)
GREY = RGB[..., 0]
TURNED = Image.Exif()
TURNED[0x0112] = 6


@pytest.mark.parametrize(
    ("name", "image", "options"),
    [
        ("a.JPG", Image.fromarray(RGB), dict(quality=100, subsampling=0)),
        ("cmyk.jpeg", Image.fromarray(RGB).convert("CMYK"), dict(quality=100, subsampling=0)),
        ("ä 图.png", Image.fromarray(RGB).convert("RGBA"), {}),
        ("palette.png", Image.fromarray(RGB).quantize(), {}),
        ("really png.jpg", Image.fromarray(RGB), dict(format="PNG")),
        (
            "turned.jpg",
            Image.fromarray(np.rot90(RGB)),
            dict(exif=TURNED, quality=100, subsampling=0),
        ),
        ("turned.png", Image.fromarray(np.rot90(RGB)), dict(exif=TURNED)),
        ("turned.webp", Image.fromarray(np.rot90(RGB)), dict(exif=TURNED, lossless=True)),
        ("turned.tif", Image.fromarray(np.rot90(RGB)), dict(exif=TURNED)),
        ("grey.png", Image.fromarray(GREY).convert("LA"), {}),
        ("grey16.png", Image.fromarray(GREY.astype(np.uint16) * 257), {}),
        ("grey16.pgm", Image.fromarray(GREY.astype(np.uint16) * 257), {}),
    ],
)
def test_every_kind_of_file_gives_the_same_image(tmp_path, name, image, options):
    image.save(tmp_path / name, **options)
    expected = np.dstack([GREY] * 3) if "grey" in name else RGB[..., ::-1]
    np.testing.assert_allclose(read_image(tmp_path / name).astype(int), expected, atol=2)


@pytest.mark.parametrize("share", [0, 0.1, 0.9])
@pytest.mark.parametrize("name", ["a.jpg", "a.png"])
def test_a_cut_off_image_is_named(tmp_path, name, share):
    Image.effect_noise((64, 64), 50).save(path := tmp_path / name)
    os.truncate(path, int(path.stat().st_size * share))
    with pytest.raises(ValueError, match=f"Cannot read .*{name}"):
        read_image(path)


def test_the_pixel_limit_is_checked_before_decoding(tmp_path):
    Image.new("L", (1, 1)).save(path := tmp_path / "a.png")
    content, usual = bytearray(path.read_bytes()), Image.MAX_IMAGE_PIXELS
    content[16:24] = struct.pack(">II", 20_000, 20_000)
    content[29:33] = struct.pack(">I", zlib.crc32(content[12:29]))
    path.write_bytes(content)
    with pytest.raises(ValueError, match=r"a\.png is 20000x20000; the limit is 250,000,000"):
        read_image(path)
    assert usual == Image.MAX_IMAGE_PIXELS


@pytest.fixture(params=["mrmae", "svf", "spcl"])
def copied(request, tmp_path, methods, shapes, scenes, people):
    """A method's config, its data, a copy of that, and the copy's training images."""
    clean = dict(mrmae=shapes, svf=scenes, spcl=people)[request.param]
    root = shutil.copytree(clean, tmp_path / "my däta")
    images = sorted(path for path in root.rglob("*.jpg") if "train" in str(path.relative_to(root)))
    return methods[request.param], clean, root, images


def test_a_messy_copy_gives_the_same_batches(tmp_path, copied):
    config, clean, root, images = copied
    for i, path in enumerate(images):
        upright = Image.fromarray(read_image(path)[..., ::-1])
        upright.transpose(Image.Transpose.ROTATE_90).save(tmp_path / f"{i}.png", exif=TURNED)
        path.unlink()
        path.with_suffix(".PNG").symlink_to(tmp_path / f"{i}.png")
        for clutter in ("Thumbs.db", ".DS_Store", f"._{path.name}"):
            (path.parent / clutter).touch()
    batches = [
        next(iter(make_runner(config, tmp_path, {"data_root": str(data)}).train_dataloader))[
            "inputs"
        ]
        for data in (clean, root)
    ]
    torch.testing.assert_close(*batches, rtol=0, atol=0)


def test_check_names_every_damaged_image(copied):
    config, _, root, images = copied
    command = ["check", str(config), "--data-root", str(root), "--out", f"{root}-check"]
    clean = CliRunner().invoke(app, command)
    assert (clean.exit_code, clean.output.count(" 0 problems")) == (0, 2)
    for path in images[:7]:
        os.truncate(path, path.stat().st_size - 40)
    result = CliRunner().invoke(app, command)
    assert result.exit_code == 1
    assert [path for path in images if str(path) in result.output] == images[:7]
