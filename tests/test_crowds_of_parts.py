"""The searches that take candidates best first cut nothing from a crowd."""

import numpy as np
import pytest
from PIL import Image, ImageDraw
from scenes import outline, scene

import partwise as pw
from partwise.core.boxes import iou
from partwise.stages.layout.relations import RELATIONS, _relation, choose_greedily


def lattice(columns, rows, pitch, extent):
    corners = 6 + np.indices((columns, rows)).reshape(2, -1).T * pitch
    return np.hstack([corners, corners + extent]), (corners.max(axis=0) + extent + 6).tolist()


def drawn(boxes, size, points):
    picture = Image.new("L", size, 255)
    for box in boxes:
        ImageDraw.Draw(picture).polygon(points(box), 0)
    return picture


def flag(box):
    return outline(box, "flag")


def cross(box):
    return outline(box, "cross")


def pin(box):
    x, y = box[:2]
    return [(x, y), (x + 60, y + 3), (x + 60, y + 6), (x, y + 9)]


@pytest.mark.parametrize(
    ("search", "points", "extent"),
    [
        (pw.match_template, flag, (30, 40)),
        (pw.match_shape, flag, (30, 40)),
        (pw.match_shape, cross, (36, 36)),
        (pw.match_shape, pin, (60, 9)),
    ],
)
def test_every_copy_of_a_template_is_matched(search, points, extent):
    pitch = np.add(extent, 8)
    template = drawn(*lattice(1, 1, pitch, extent), points)
    boxes, size = lattice(10, 15, pitch, extent)
    found = search(template, drawn(boxes, size, points), threshold=0.85)
    centres = (boxes[:, :2] + boxes[:, 2:]) / 2
    assert np.linalg.norm(centres[:, None] - found.points, axis=2).min(axis=1).max() < 3
    assert len(search(template, drawn(boxes, size, points), max_matches=7)) == 7


def test_perfect_copies_leave_room_for_damaged_ones():
    template = drawn(*lattice(1, 1, (64, 13), (60, 9)), pin)
    boxes, size = lattice(6, 30, (64, 13), (60, 9))
    picture = drawn(boxes, size, pin)
    for left, top, _, bottom in boxes[::12].tolist():
        ImageDraw.Draw(picture).rectangle((left, top, left + 5, bottom), 255)
    found = pw.match_shape(template, picture, scales=(0.9, 1.1))
    centres = (boxes[:, :2] + boxes[:, 2:]) / 2
    assert np.linalg.norm(centres[:, None] - found.points, axis=2).min(axis=1).max() < 5


def test_every_line_is_reported():
    edges = np.zeros((600, 300), bool)
    edges[::5] = True
    assert len(pw.hough_lines(edges, min_votes=290).rhos) == 120
    assert len(pw.hough_lines(edges, min_votes=290, max_lines=7).rhos) == 7


@pytest.mark.parametrize(
    ("method", "extent", "least_iou"),
    [("ism", (44, 56), 0.5), ("subwindow", (44, 56), 0.5), ("constellation", (56, 66), 0.3)],
)
def test_the_ranked_list_holds_a_whole_crowd(trained, method, extent, least_iou):
    boxes, size = lattice(16, 13, np.add(extent, 6), extent)
    picture = scene(3, boxes, size=size).image
    found = trained(method).detect(picture, threshold=0, min_size=0.9 * extent[1])
    assert iou(boxes.astype(float), found.boxes).max(axis=1).min() > least_iou


def test_a_constellation_seeks_objects_of_the_learned_size_in_a_large_picture(trained):
    boxes, size = lattice(12, 12, (130, 110), (56, 66))
    found = trained("constellation").detect(scene(3, boxes, size=size).image)
    assert iou(boxes.astype(float), found.boxes).max(axis=1).min() > 0.3


@pytest.mark.kernels
def test_the_layout_search_equals_one_that_visits_every_box(rng):
    corners = rng.uniform(0, 600, (300, 2))
    boxes = np.hstack([corners, corners + rng.lognormal(3, 0.6, (300, 2))])
    labels, unary = rng.integers(2, size=300), rng.normal(0, 3, 300)
    weights = rng.normal(size=(2, 2, len(RELATIONS)))
    gains, present, waiting = unary.copy(), np.zeros((300, 2, len(RELATIONS))), set(range(300))
    while waiting:
        best = max(waiting, key=gains.__getitem__)
        waiting.remove(best)
        for box in waiting:
            relation = _relation.py_func(boxes, box, best)
            hides = relation < 2 and labels[box] == labels[best]
            belief = 1 if hides else 1 / (1 + np.exp(-gains[best]))
            present[box, labels[best], relation] = max(present[box, labels[best], relation], belief)
            gains[box] = unary[box] + np.sum(present[box] * weights[labels[box]])
    found_gains, found_present = choose_greedily(boxes, labels, unary, weights)
    np.testing.assert_allclose(found_gains, gains, atol=1e-9)
    np.testing.assert_allclose(found_present, present, atol=1e-9)
