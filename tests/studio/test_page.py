"""The real command in headless Chromium, from an empty project to exported masks."""

from urllib.parse import urljoin, urlparse

import numpy as np

from benchmarks.studio_browser import add_class, browser_page, draw, running_studio
from mmext_app.studio.project import Project
from tests.studio.photos import FLOWER_BOX, SIZE, commands_masks, contents, masks_in, write_photos
from tests.svf.test_segment import PETALS, TRUTH, iou

# Typing it must not press the page's keys, such as N.
CLASS = "<u>zinnia ${1+1} {{value}}"
QUERY = '"><u>query ${1+1}.png'


def test_from_an_empty_project_to_the_commands_masks(tmp_path):
    folder, work_dir = write_photos(tmp_path / "photos", f"q{QUERY}"), tmp_path / "work"
    (folder / "z<u>broken.jpg").write_bytes(b"no image")
    before, requests, errors = contents(folder), [], []
    options = ["--work-dir", work_dir, "--size", SIZE, "--no-sam"]
    with browser_page() as page, running_studio(folder, *options) as url:

        def see(place, text):
            page.locator(place).filter(has_text=text).first.wait_for()
            assert not page.locator("u").count()

        def pick(name):
            page.locator(".card").filter(has_text=name).click()
            see("#title", name)

        page.on("request", lambda request: requests.append(request.url))
        page.on("pageerror", lambda error: errors.append(error))
        assert "default-src 'self'" in page.goto(url).headers["content-security-policy"]
        see("#title", "flower.png")
        see("#status", "Cannot be read, and so left out: z<u>broken.jpg")
        add_class(page, CLASS)
        draw(page, "box", FLOWER_BOX)
        draw(page, "brush", [(0.05, 0.1), (0.1, 0.1)])
        draw(page, "brush", [(0.05, 0.9), (0.1, 0.9)])
        page.get_by_role("button", name="Undo").click()
        page.get_by_role("button", name="Delete class").click()
        see(".toast-body", f"'{CLASS}' is still marked")

        page.reload()
        see("#hint", f"Saved: {CLASS}")
        see(".card", f"{CLASS} 0.")
        pick(f"q{QUERY}")
        see("#hint", f"Predicted: {CLASS} 0.")
        page.keyboard.press("a")
        see("#grid", "1 to 3 of 3")
        pick("test/pagoda.png")
        page.get_by_role("button", name="Nothing here").click()
        see("#grid", "1 to 2 of 2")
        page.get_by_label("number input for Threshold").fill("1")
        see("#hint", "Predicted: nothing")
        second = page.locator(".card", has_text="second")
        second.filter(has_text="nothing").wait_for()
        page.get_by_label("number input for Threshold").fill("0.25")
        second.filter(has_not_text="nothing").wait_for()
        page.get_by_label("Export my own masks").uncheck()
        page.get_by_role("button", name="Export masks").click()
        see("#report", "Masks of 5 images")

        assert urlparse(url).hostname == "127.0.0.1"
        assert page.request.get(f"{url}config").ok
        cached = work_dir / ".gradio/note.txt"
        cached.write_text("Gradio would serve this")
        for place in ("/", "/config", "gradio_api/upload", f"gradio_api/file={cached}"):
            assert "Open the whole address" in page.request.get(urljoin(url, place)).text()
    assert not errors
    assert all(place.startswith((urljoin(url, "/"), "data:", "blob:")) for place in requests)
    assert contents(folder) == before

    project = Project(folder, work_dir)  # after the kill
    labels = {name: label.painted([CLASS]) > 0 for name, label in project.labels.images.items()}
    flower = labels.pop("flower.png")
    assert flower[42, 32:64].all()
    assert not flower[384, 32:64].any()
    assert iou(flower, PETALS) > 0.8
    assert iou(labels.pop(f"q{QUERY}"), TRUTH) > 0.7
    assert not labels.pop("test/pagoda.png").any()
    assert (labels, project.threshold) == ({}, 0.25)
    expected = commands_masks(folder, work_dir, "--threshold", 0.25)
    assert expected["train/second.png"].any()
    np.testing.assert_equal(masks_in(work_dir / "masks_1"), expected)
