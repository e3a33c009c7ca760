"""Gestures, with a finder of white pixels."""

import numpy as np
import pytest

from mmext_app.studio.marks import Mark, marked

IMAGE = np.zeros((100, 200, 3), np.uint8)
IMAGE[40:50, 150:170] = IMAGE[60:90, 10:90] = 255
BLANK = np.zeros((100, 200), np.uint8)
ROWS, COLUMNS = np.indices(BLANK.shape)


class White:
    def in_box(self, image, box):
        return image[..., 0] > 0

    def at_point(self, image, x, y):
        return (image[..., 0] > 0) & (image[y, x, 0] > 0)


def drawn(*args, values=BLANK, **options):
    return marked(values, IMAGE, Mark(*args, **options), 2, White())


def test_a_brush_covers_what_lies_within_its_radius_also_for_a_tap():
    for points, gap in [
        ([[0.5, 0.5]], np.hypot(ROWS - 50, COLUMNS - 100)),
        ([[-0.1, 0.2], [0.5, 0.2]], np.hypot(ROWS - 20, (COLUMNS - 100).clip(0))),
    ]:
        values = drawn("brush", points, 0.1)
        assert (values[gap < 9] == 2).all()
        assert not values[gap > 11].any()


def test_an_outline_is_filled_over_other_classes():
    values = drawn("outline", [[0, 0], [0.5, 0], [0, 1]], values=BLANK + 1)
    np.testing.assert_array_equal(values, np.where(ROWS + COLUMNS <= 100, 2, 1))


@pytest.mark.parametrize(
    ("corners", "expected"),
    [
        ([[0.6, 1.2], [-0.1, 0.5]], np.s_[60:90, 10:90]),
        ([[0.74, 0.37], [0.87, 0.52]], np.s_[40:50, 150:170]),  # in a crop
        ([[0.5, 0], [1, 0.25]], np.s_[:25, 100:]),  # nothing is found in it
    ],
)
def test_a_box_gives_the_object_in_it(corners, expected):
    values = BLANK.copy()
    values[expected] = 2
    np.testing.assert_array_equal(drawn("box", corners), values)


def test_a_click_relabels_or_erases_one_region():
    values = IMAGE[..., 0] // 255
    np.testing.assert_array_equal(drawn("click", [[0.8, 0.45]]), 2 * values)
    relabelled = drawn("click", [[0.8, 0.45]], values=values)
    np.testing.assert_array_equal(relabelled, values * np.where(COLUMNS > 100, 2, 1))
    erased = drawn("click", [[0.8, 0.45]], erases=True, values=values)
    np.testing.assert_array_equal(erased, values * (COLUMNS < 100))


@pytest.mark.parametrize(
    ("args", "cause"),
    [
        (("box", [[0.5, 0.5]]), "Drag a box"),
        (("click", [[0, 0]]), "No object"),
        (("brush", [[float("nan"), 0]]), "and points"),
    ],
)
def test_a_gesture_that_means_nothing_gets_a_message(args, cause):
    with pytest.raises(ValueError, match=cause):
        drawn(*args)
