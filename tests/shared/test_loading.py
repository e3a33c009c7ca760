"""Our readers stand in for the toolboxes' loading transforms, whatever their arguments."""

import pickle

import numpy as np
import pytest
from mmengine.registry import DefaultScope
from PIL import Image

import mmext_svf.plugin  # noqa: F401
from mmext.engine.data import build_dataset
from mmext.seeding import Draw

IMAGE, MASK = dict(type="LoadImageFromFile"), dict(type="LoadAnnotations")


@pytest.fixture
def load(tmp_path):
    """Build a data set whose image 0 is turned by EXIF, and whose mask 1 has an unknown value."""
    exif = Image.Exif()
    exif[0x0112] = 6
    for name, value in (("0", 1), ("1", 13)):
        Image.new("RGB", (6, 4), "white").save(tmp_path / f"{name}.jpg", exif=exif)
        Image.new("L", (6, 4), value).save(tmp_path / f"{name}.png", exif=exif)

    def build(*pipeline, **options):
        dataset = dict(
            type="BaseSegDataset",
            data_prefix=dict(img_path=str(tmp_path), seg_map_path=str(tmp_path)),
            metainfo=dict(classes=("a", "b", "c")),
            pipeline=list(pipeline),
        )
        with DefaultScope.overwrite_default_scope("mmseg"):
            return build_dataset(dict(dataset=dataset | options))

    return build


@pytest.mark.parametrize("scope", ["", "mmseg."])
def test_the_checks_hold_with_arguments_and_scopes(load, scope):
    image = dict(type=f"{scope}LoadImageFromFile", to_float32=True, backend_args=None)
    mask = dict(type=f"{scope}LoadAnnotations", reduce_zero_label=True, imdecode_backend="pillow")
    dataset = load(image, mask, reduce_zero_label=True)
    np.testing.assert_array_equal(dataset[0]["img"], np.full((6, 4, 3), 255, "f4"), strict=True)
    np.testing.assert_array_equal(dataset[0]["gt_seg_map"], np.zeros((6, 4), "u1"), strict=True)
    with pytest.raises(ValueError, match=r"1\.png holds the value 13"):
        dataset[1]


@pytest.mark.parametrize(
    ("step", "name", "value"),
    [
        (IMAGE, "color_type", "unchanged"),
        (IMAGE, "ignore_empty", True),
        (IMAGE, "to_float", True),
        (MASK, "backend_args", dict(backend="petrel")),
        (MASK, "reduce_zero_label", True),
    ],
)
def test_an_argument_that_would_be_passed_over_is_refused(load, step, name, value):
    with pytest.raises(ValueError, match=name):
        load({**step, name: value})[0]


def test_a_draw_seeds_any_data_set_and_reaches_a_worker(load):
    dataset = load(IMAGE, dict(type="RandomFlip", prob=0.5))
    draws = pickle.loads(pickle.dumps([Draw(0, seed) for seed in range(12)]))
    expected = [np.random.RandomState(seed).random_sample() < 0.5 for seed in range(12)]
    assert [dataset[draw]["flip"] for draw in draws] == expected
