"""The labelling page in a real browser, against the real command."""

import contextlib
import json
import re
import shutil
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect, sync_playwright
from scenes import scenes

import partwise as pw
from partwise.core.boxes import centres, iou

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
pytestmark = pytest.mark.skipif(not CHROMIUM, reason="needs Chromium")
expect.set_options(timeout=120_000)
ODD = "<img src=x> & co"


@contextlib.contextmanager
def labelling(folder):
    line = ["label", folder, "-o", folder / "labels.json", "--no-browser", "--method", "hog"]
    server = subprocess.Popen([sys.executable, "-m", "partwise", *line], stdout=subprocess.PIPE)
    with server, sync_playwright() as playwright:
        try:
            browser = playwright.chromium.launch(executable_path=CHROMIUM)
            yield server, browser.new_context(), server.stdout.readline().decode().strip()
        finally:
            server.kill()


class Tab:
    """A page whose mouse works in the pixels of a 200 x 160 picture."""

    def __init__(self, browser, link):
        self.page = browser.new_page()
        self.errors = []
        self.page.on("pageerror", lambda error: self.errors.append(error))
        self.page.goto(link)
        self.shows("name", ".png")

    def shows(self, name, text):
        expect(self.page.locator(f"#{name}")).to_contain_text(text)

    def on_screen(self, point):
        room = self.page.locator("canvas").bounding_box()
        zoom = 0.96 * min(room["width"] / 200, room["height"] / 160)
        middle = np.array([room["x"] + room["width"] / 2, room["y"] + room["height"] / 2])
        return (middle + zoom * np.subtract(point, (100, 80))).tolist()

    def drag(self, start, end):
        self.page.mouse.move(*self.on_screen(start))
        self.page.mouse.down()
        self.page.mouse.move(*self.on_screen(end), steps=3)
        self.page.mouse.up()

    def click(self, point, **options):
        self.page.mouse.click(*self.on_screen(point), **options)


@pytest.fixture
def samples(tmp_path):
    made = scenes(6)
    for number, sample in enumerate(made):
        Image.fromarray(sample.image).save(tmp_path / f"{number} {ODD}.png")
    return made


def saved_boxes(folder):
    document = json.loads((folder / "labels.json").read_bytes())
    rows = document["annotations"] + document["unfinished"]["annotations"]
    return [[x, y, x + width, y + height] for x, y, width, height in (row["bbox"] for row in rows)]


def test_from_no_labels_to_a_saved_model_and_counts(tmp_path, samples):
    with labelling(tmp_path) as (_, browser, link):
        tab = Tab(browser, link)
        marked = 0
        for number in range(3):
            tab.page.goto("about:blank")
            tab.page.goto(f"{link}#{number + 1}")
            tab.shows("name", f"{number} {ODD}.png")
            tab.page.fill("#label", ODD)
            for box in samples[number].boxes:
                tab.drag(box[:2], box[2:])
                marked += 1
            tab.page.keyboard.press("d")
            tab.shows("progress", f"{number + 1} of 6 pictures done, {marked} objects")

        tab.page.goto("about:blank")
        tab.page.goto(f"{link}#4")
        truth = samples[3].boxes
        for _ in range(400):
            answer = tab.page.evaluate("fetch('pictures/3').then(response => response.json())")
            sure = np.reshape(
                [one["box"] for one in answer["suggestions"] if one["score"] > 0.45], (-1, 4)
            )
            if iou(truth, sure).max(axis=1, initial=0).min() > 0.5:
                break
            tab.page.wait_for_timeout(300)
        else:
            pytest.fail(f"The suggestions do not find the objects. {answer['state']['status']}")
        expect(tab.page.locator("#suggested")).to_have_text(re.compile("^[1-9]"))
        assert len(saved_boxes(tmp_path)) == marked  # a suggestion is no label
        tab.page.keyboard.press("Enter")
        tab.shows("progress", "4 of 6 pictures done")
        tab.shows("tally", "of the first suggestions were right")
        assert len(saved_boxes(tmp_path)) > marked

        tab.page.click("#train")
        tab.shows("job", "Saved")
        tab.page.click("#count")
        tab.shows("table", f"5 {ODD}.pngmodel{len(samples[5].boxes)}")
        assert tab.page.locator("img").count() == 0
        assert tab.errors == []
    assert pw.load(tmp_path / "labels.pw").classes_ == [ODD]


def test_editing_in_two_tabs_and_without_a_server(tmp_path, samples):
    with labelling(tmp_path) as (server, browser, link):
        first, second = Tab(browser, link), Tab(browser, link)
        first.drag((10, 10), (50, 40))
        second.drag((100, 100), (150, 140))
        first.shows("progress", "2 objects")
        first.drag((30, 25), (40, 30))  # moves the selected box
        first.drag((60, 45), (70, 65))  # and drags its corner
        first.click(centres(np.array([100, 100, 150, 140])), button="right")
        first.shows("progress", "1 objects")
        np.testing.assert_allclose(saved_boxes(tmp_path), [[20, 15, 70, 65]], atol=0.6)
        first.page.keyboard.press("z")
        second.shows("progress", "2 objects")
        server.kill()
        server.wait()
        first.drag((150, 10), (190, 40))
        first.shows("alarm", "not saved")
        assert first.errors == second.errors == []
    assert len(saved_boxes(tmp_path)) == 2
