import csv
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
from partwise.features.edges import find_edges
from partwise.methods.shapes import views_of_edges
from partwise.methods.shapes.correlation import Correlator
from partwise.methods.shapes.pose_votes import RTable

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


def test_a_hidden_part_lowers_the_score():
    picture = cluttered([(200, 150, 0, 1)])
    picture.paste(cluttered([]).crop((0, 160, 400, 300)), (0, 160))  # hides 90 of 324 px
    found = pw.match_shape(TEMPLATE, picture, angles=(0, 0), scales=(1, 1))
    assert_poses(found, [(200, 150, 0, 1)])
    assert (found.angles[0], found.scales[0]) == (0, pytest.approx(1))
    assert 0.6 < found.scores[0] < 0.75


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


def test_weighted_correlation_is_that_of_the_chosen_pixels(rng):
    picture, template = (255 * rng.random(shape, np.float32) for shape in ((30, 40), (9, 8)))
    mask = rng.random(template.shape) < 0.5
    expected = np.corrcoef(picture[4:13, 7:15][mask], template[mask])[0, 1]
    scores = Correlator(picture)(template, mask.astype(np.float32))
    assert scores[4, 7] == pytest.approx(expected, abs=1e-4)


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


def discs(size, circles, ground=30):
    """Rows of x, y, radius and tone, painted in order."""
    y, x = np.mgrid[: size[1], : size[0]] + 0.5
    picture = np.full(size[::-1], float(ground))
    for middle_x, middle_y, radius, tone in circles:
        picture += (tone - picture) * np.clip(
            radius + 0.5 - np.hypot(x - middle_x, y - middle_y), 0, 1
        )
    return picture.round().astype(np.uint8)


def assert_places(found, middles, tolerance=1.0):
    assert len(found) == len(middles)
    assert (
        np.linalg.norm(np.array(middles)[:, None] - found.points, axis=2).min(axis=1).max()
        < tolerance
    )


@pytest.mark.parametrize("radius", [8, 15])
@pytest.mark.parametrize("shift", [0, 1], ids=["in a grid", "packed"])
def test_touching_discs_are_all_found(radius, shift):
    pitch = np.sqrt(4 - shift)
    middles = [
        (radius * (2 + 2 * i + shift * (j % 2)), radius * (2 + pitch * j))
        for i, j in np.ndindex(7, 7)
    ]
    picture = discs((17 * radius,) * 2, [(*middle, radius, 220) for middle in middles])
    template = discs((3 * radius,) * 2, [(1.5 * radius, 1.5 * radius, radius, 220)])
    assert_places(pw.find_circles(picture, (0.75 * radius, 1.25 * radius)), middles)
    found = pw.match_shape(template, picture)
    assert_places(found, middles)
    assert not found.angles.any()


def test_a_ring_is_two_circles_and_a_thin_line_one():
    picture = discs(
        (200, 100), [(50, 50, 40, 220), (50, 50, 35, 30), (150, 50, 31, 220), (150, 50, 30, 30)]
    )
    assert sorted(pw.find_circles(picture, (20, 45)).scales) == pytest.approx(
        [30.5, 35, 40], abs=1.5
    )


@pytest.mark.parametrize(("sides", "angle", "least"), [(3, 100, -20), (4, 80, -10), (6, 185, 5)])
def test_of_equal_poses_the_least_turned_is_reported(sides, angle, least):
    polygon = 40 * rotation(np.arange(sides) * 360 / sides)[:, 0]
    template = painted(Image.new("L", (100, 100)), polygon + 50, 255)
    picture = painted(Image.new("L", (160, 140)), polygon @ rotation(angle).T + (80, 70), 255)
    assert pw.match_shape(template, picture).angles == pytest.approx([least], abs=1)
    within = pw.match_shape(template, picture, angles=(angle - 25, angle + 25))
    assert within.angles % 360 == pytest.approx([angle], abs=1)


def test_a_small_mark_tells_nearly_equal_poses_apart():
    square = 40 * np.array([(-1, -1), (1, -1), (1, 1), (-1, 1)])

    def marked(angle):
        picture = painted(Image.new("L", (140, 140)), square @ rotation(angle).T + 70, 255)
        return painted(picture, (square / 10 + 22) @ rotation(angle).T + 70, 0)

    assert pw.match_shape(marked(0), marked(160)).angles == pytest.approx([160], abs=1)


@pytest.mark.parametrize("search", [pw.match_shape, pw.match_template])
@pytest.mark.parametrize("colour", ["white", "black"])
def test_transparency_is_a_mask(search, colour):
    template = painted(Image.new("RGBA", (120, 130)), FLAG + np.array([60, 65]), colour)
    picture = cluttered([])
    picture.paste(template, (100, 50), template)
    assert_places(search(template, picture), [(160, 115)])


def test_an_erased_surround_is_no_edge():
    template = TEMPLATE.convert("LA")
    opacity = Image.new("L", template.size)
    ImageDraw.Draw(opacity).ellipse((-15, -25, 135, 145), 255)
    template.putalpha(opacity)
    picture = Image.new("L", (300, 200), 255)
    picture.paste(TEMPLATE, (100, 50))
    assert pw.match_shape(template, picture).scores == pytest.approx([1], abs=0.05)


@pytest.mark.parametrize("search", [pw.match_shape, pw.match_template])
def test_a_template_prefers_its_colour(search):
    picture = Image.new("RGB", (360, 130), "white")
    for place, colour in enumerate(["firebrick", "green", "grey"]):
        painted(picture, FLAG + np.array([60 + 120 * place, 65]), colour)
    found = search(picture.crop((120, 0, 240, 130)), picture)
    assert len(found) == 3
    assert found.points[0, 0] == pytest.approx(180, abs=1)
    assert found.scores[0] > found.scores[1] + 0.05


def test_shapes_on_the_borders_of_tiles_are_found_once(monkeypatch):
    monkeypatch.setattr(views_of_edges, "_TILE_SIDE", 50)
    middles = [(25 + 37 * i, 25 + 37 * j) for i, j in np.ndindex(6, 5)]
    picture = discs((240, 200), [(*middle, 14, 220) for middle in middles])
    assert_places(pw.find_circles(picture, (10, 18)), middles)
    assert_places(pw.match_shape(picture[5:45, 5:45], picture), middles)


def test_gathered_votes_peak_at_the_pose():
    shape = pw.ShapeMatcher(TEMPLATE)._shape
    picture = painted(Image.new("L", (200, 180)), 0.5 * FLAG @ rotation(-30).T + (90, 100), 255)
    table = RTable(shape.coarse.points, np.radians(np.arange(0, 360, 10)), np.array([0.4, 0.5]))
    poses, votes = table.peaks(find_edges(np.array(picture, np.float32)), 0.5)
    middle = 0.5 * rotation(-30) @ (shape.middle - (60, 65)) + (90, 100)
    assert poses[0] == pytest.approx([*middle, np.radians(30), np.log(0.5)], abs=1)
    assert poses[0, 2:] == pytest.approx([np.radians(30), np.log(0.5)])
    assert votes[0] > 0.75


@pytest.mark.parametrize("every_angle", [False, True])
@pytest.mark.parametrize("stroke", [1, 3])
def test_one_stroke_is_one_line_with_its_ends(rng, stroke, every_angle):
    for _ in range(8):
        ends = np.array([rng.integers(10, 100, 2), rng.integers(200, 390, 2)])
        ends[:, 0] = ends[:, 0] if rng.random() < 0.5 else 400 - ends[:, 0]
        picture = Image.new("L", (400, 400))
        ImageDraw.Draw(picture).line(ends.ravel().tolist(), 255, stroke)
        for lines in (
            pw.hough_lines(np.array(picture), every_angle=every_angle),
            pw.find_lines(picture),
        ):
            (found,) = lines.ends
            np.testing.assert_allclose(
                sorted(found.tolist()), sorted((ends + 0.5).tolist()), atol=3
            )


def test_a_dotted_line_is_found():
    edges = np.zeros((100, 400), bool)
    edges[40, 20:380:4] = True
    rhos, thetas, votes = pw.hough_lines(edges)
    assert [*rhos, *thetas, *votes] == pytest.approx([40.5, 90, 90])


def test_match_takes_many_pictures_a_region_and_a_table(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "tray").mkdir()
    TEMPLATE.save("tray/template.png")
    cluttered([(80, 150, 0, 1), (290, 150, 40, 1)]).save("tray/a.png")
    cluttered([(300, 140, -70, 1)]).save("tray/b.png")
    line = "match tray/template.png tray --region 200 0 400 300 --table t.csv --draw out"
    assert main(line.split()) == 0
    rows = json.loads(capsys.readouterr().out)
    assert [(row["file_name"], round(row["x"])) for row in rows] == [
        ("tray/a.png", 290),
        ("tray/b.png", 300),
    ]
    table = list(csv.DictReader((tmp_path / "t.csv").read_text().splitlines()))
    assert [round(float(row["angle"])) for row in table] == [40, -70]
    assert {path.name for path in (tmp_path / "out").glob("*.png")} == {"a.png", "b.png"}


def test_the_circles_command(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Image.fromarray(discs((100, 80), [(40, 35, 20, 220)])).save("pipe.png")
    line = "circles pipe.png --radii 10 30 --table t.csv --pixel-size 0.5 --draw out"
    assert main(line.split()) == 0
    expected = {"x": 40, "y": 35, "radius": 20, "score": 1}
    assert json.loads(capsys.readouterr().out) == [pytest.approx(expected, abs=0.2)]
    (row,) = csv.DictReader((tmp_path / "t.csv").read_text().splitlines())
    measures = [float(row[name]) for name in ("length", "area", "mean_intensity")]
    assert measures == pytest.approx([20, 100 * np.pi, 220], rel=0.02)
    assert main(["circles", "pipe.png", "--radii", "30", "10"]) == 2
