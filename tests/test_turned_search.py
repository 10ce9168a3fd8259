"""Turning the filters finds what turning the picture does."""

import numpy as np
import pytest
from PIL import Image
from scenes import scene

from partwise.core.boxes import centres, iou, wrapped
from partwise.scanners.templates import template_detector


@pytest.mark.parametrize("method", ["hog", "dpm"])
@pytest.mark.parametrize("angle", [-135, 25, 90])
def test_the_same_object_as_with_a_turned_picture(trained, monkeypatch, method, angle):
    upright = Image.fromarray(scene(5, [[70, 50, 118, 110]]).image)
    picture = upright.rotate(angle, Image.Resampling.BICUBIC)
    quick = trained(method).detect(picture, angles=(-180, 180))[0]
    monkeypatch.setattr(template_detector, "can_turn_filters", lambda *_: False)
    thorough = trained(method).detect(picture, angles=(angle - 20, angle + 20))[0]
    assert iou(quick.boxes, thorough.boxes)[0, 0] > 0.85
    assert abs(wrapped(quick.angles - angle)[0]) < 8
    assert abs(quick.scores[0] - thorough.scores[0]) < 0.1
    if method == "dpm":
        assert np.linalg.norm(centres(quick.parts).mean(1) - centres(quick.boxes)) < 15


def test_all_of_a_turned_crowd_is_found(trained):
    one = scene(5, [[14, 8, 62, 68]]).image[:76, :76]
    rows = [np.hstack([np.rot90(one, row + column) for column in range(9)]) for row in range(9)]
    best = trained("hog").detect(np.vstack(rows), angles=(-180, 180))[:81]
    assert len(np.unique(centres(best.boxes) // 76, axis=0)) == 81
