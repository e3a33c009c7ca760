"""Progress bars are for terminals, and stay out of log files."""

import io
import sys

import pytest

from mmext.progress import with_progress


@pytest.mark.parametrize("is_terminal", [False, True])
def test_a_bar_shows_only_on_a_terminal(monkeypatch, is_terminal):
    screen = io.StringIO()
    screen.isatty = lambda: is_terminal
    monkeypatch.setattr(sys, "stderr", screen)
    assert list(with_progress(range(3), "Counting", delay=0)) == [0, 1, 2]
    assert ("Counting" in screen.getvalue()) == is_terminal
