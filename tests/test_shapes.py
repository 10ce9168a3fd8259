import json

import cv2
import numpy as np
import pytest
from PIL import Image, ImageDraw
from scenes import background, outline
from skimage.feature import match_template

import partwise as pw
from partwise.cli.main import main
from partwise.core.boxes import rotation
from partwise.methods.shapes.correlation import Correlator

pytestmark = pytest.mark.kernels
FLAG = np.reshape(outline([-45, -55, 35, 45], "flag"), (-1, 2))  # off the template's centre


def painted(picture, points, colour):
    mask = Image.new("L", (4 * picture.width, 4 * picture.height))
    ImageDraw.Draw(mask).polygon((4 * points).ravel().tolist(), 255)
    picture.paste(colour, mask=mask.reduce(4))
    return picture


TEMPLATE = painted(Image.new("L", (120, 130), 255), FLAG + np.array([60, 65]), 0)


def cluttered(poses, size=(400, 300)):
    picture = background(np.random.default_rng(1), size)
    for number, (x, y, angle, scale) in enumerate(poses):
        painted(picture, scale * FLAG @ rotation(angle).T + [x, y], ("white", "black")[number % 2])
    return picture


def assert_poses(found, poses):
    table = np.column_stack([found.points, found.angles, 100 * found.scales])[
        np.argsort(found.points[:, 0])
    ]
    np.testing.assert_allclose(table, np.multiply(poses, [1, 1, 1, 100]), atol=1)


def test_several_instances_at_any_angle_and_polarity():
    poses = [(100.3, 140.6, 37, 1.2), (290, 150, -121.5, 0.85)]
    found = pw.match_shape(TEMPLATE, cluttered(poses))
    assert_poses(found, poses)
    assert found.scores.min() > 0.85


def test_sizes_that_differ_fivefold():
    poses = [(60, 80, 10, 0.45), (260, 160, -15, 2.25)]
    assert_poses(
        pw.match_shape(
            TEMPLATE, cluttered(poses), angles=(-30, 30), scales=(0.4, 2.5), threshold=0.75
        ),
        poses,
    )


def test_the_score_is_the_share_of_the_outline_found():
    picture = cluttered([(200, 150, 0, 1)])
    picture.paste(cluttered([]).crop((0, 160, 400, 300)), (0, 160))  # hides 90 of 324 px
    found = pw.match_shape(TEMPLATE, picture, angles=(0, 0), scales=(1, 1))
    assert_poses(found, [(200, 150, 0, 1)])
    assert (found.angles[0], found.scales[0]) == (0, pytest.approx(1))
    assert found.scores[0] == pytest.approx(1 - 90 / 324, abs=0.07)


@pytest.mark.parametrize("zoom", [1, 4])
def test_the_gaps_between_packed_parts_are_no_matches(zoom):
    pin = np.array([(0, 0), (60, 3), (60, 6), (0, 9)])
    columns, rows = (6, 30) if zoom == 1 else (2, 12)
    corners = 6 + np.indices((columns, rows)).reshape(2, -1).T * (64, 13)

    def tray(corners):
        picture = Image.new("L", tuple(zoom * (corners.max(axis=0) + np.array([66, 15]))), 255)
        for corner in corners:
            ImageDraw.Draw(picture).polygon((zoom * (pin + corner)).ravel().tolist(), 0)
        return picture

    found = pw.match_shape(tray(corners[:1]), tray(corners))
    assert len(found) == len(corners)
    gaps = np.linalg.norm((corners + np.array([30, 4.5]))[:, None] - found.points / zoom, axis=2)
    assert gaps.min(axis=1).max() < 3


def test_tiles_share_their_borders():
    board = np.kron(np.indices((6, 6)).sum(axis=0) % 2, np.ones((40, 40)))
    tile = np.pad(np.ones((40, 40)), 8)
    found = pw.match_shape(tile, np.pad(board, 20, constant_values=0.5), scales=(0.9, 1.1))
    middles = 40 + 40 * np.indices((6, 6)).reshape(2, -1).T
    assert np.linalg.norm(middles[:, None] - found.points, axis=2).min(axis=1).max() < 2


def test_circles():
    picture, circles = cluttered([]), [(70.5, 80, 14), (200, 150.5, 70), (330, 60, 30)]
    turn = np.linspace(0, 2 * np.pi, 90)
    for x, y, radius in circles:
        painted(picture, radius * np.column_stack([np.cos(turn), np.sin(turn)]) + [x, y], "white")
    found = pw.find_circles(picture, (12, 80))
    np.testing.assert_allclose(
        sorted(np.column_stack([found.points, found.scales]).tolist()), circles, atol=0.5
    )


@pytest.mark.parametrize("theta", [0, 0.6, 33, 90, 179.5])
def test_lines_agree_with_the_truth_and_with_opencv(theta, rng):
    y, x = np.mgrid[:150, :200] + 0.5
    normal = np.array([np.cos(np.radians(theta)), np.sin(np.radians(theta))])
    edges = (np.abs((x - 80.5) * normal[0] + (y - 70.5) * normal[1]) < 0.5) | (
        rng.random(x.shape) < 0.02
    )
    lines = pw.hough_lines(edges, min_votes=80)
    assert len(lines.rhos) == 1
    assert abs((lines.thetas[0] - theta + 90) % 180 - 90) < 0.6
    angle = np.radians(lines.thetas[0])
    assert 80.5 * np.cos(angle) + 70.5 * np.sin(angle) == pytest.approx(lines.rhos[0], abs=0.7)
    rival = cv2.HoughLinesWithAccumulator(edges.astype(np.uint8), 1, np.pi / 180, 50).reshape(-1, 3)
    assert abs((np.degrees(rival[0, 1]) - lines.thetas[0] + 90) % 180 - 90) <= 1
    assert lines.votes[0] >= 0.5 * rival[0, 2]  # a line may fall between two bins


def test_lines_of_a_picture():
    lines = pw.find_lines(np.pad(np.ones((80, 100)), 20), min_votes=60)
    found = sorted(
        zip((lines.thetas.round() % 180).tolist(), np.abs(lines.rhos).tolist(), strict=True)
    )
    np.testing.assert_allclose(found, [(0, 20), (0, 120), (90, 20), (90, 100)], atol=1)


def test_correlation_agrees_with_scikit_image(rng):
    picture = 255 * rng.random((50, 61), np.float32)
    picture[:20, :20] = 7
    template = picture[30:42, 11:20]
    np.testing.assert_allclose(
        Correlator(picture)(template), match_template(picture.astype(float), template), atol=1e-4
    )


def test_correlation_over_scales():
    picture = cluttered([]).convert("L")
    picture.paste(TEMPLATE, (10, 20))
    picture.paste(TEMPLATE.resize((150, 162)), (200, 100))
    found = pw.match_template(TEMPLATE, picture)
    np.testing.assert_allclose(found.points, [(70, 85), (275, 181)], atol=1.5)
    np.testing.assert_allclose(found.scales, [1, 1.25], rtol=0.04)
    assert found.scores[0] == pytest.approx(1, abs=1e-4)


@pytest.mark.parametrize("shape", [(1, 1), (5, 300), (200, 200)])
def test_empty_pictures_give_empty_results(shape):
    flat = np.zeros(shape, np.uint8)
    results = (
        pw.match_shape(TEMPLATE, flat),
        pw.match_template(TEMPLATE, flat),
        pw.find_circles(flat, (5, 50)),
    )
    assert [*map(len, results), len(pw.hough_lines(flat).rhos), len(pw.find_lines(flat).rhos)] == [
        0
    ] * 5
    for search in (pw.match_shape, pw.match_template):
        with pytest.raises(pw.PartwiseError, match="template"):
            search(flat, TEMPLATE)


def test_the_command(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    TEMPLATE.save("template.png")
    cluttered([(200, 150, -25, 1.1)]).save("scene.png")
    line = "match template.png scene.png -o found.json --angles -40 40 --scales 0.9 1.2 --draw out"
    assert main(line.split()) == 0
    expected = {"x": 200, "y": 150, "angle": -25, "scale": 1.1, "score": 0.9}
    assert json.loads((tmp_path / "found.json").read_text()) == [pytest.approx(expected, abs=0.5)]
    assert Image.open("out/scene.png").size == (400, 300)
    assert main(["match", "template.png", "scene.png", "--scales", "2", "1"]) == 2
