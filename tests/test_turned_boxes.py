"""Objects at any angle: their labels, their overlap, and the detectors that find them."""

import json
import math
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageDraw
from scenes import SHAPES, background, quick, same, scenes
from scipy.spatial import ConvexHull, HalfspaceIntersection

import partwise as pw
from partwise.core.boxes import around, bounds, corners, from_corners, turned_corners, wrapped
from partwise.methods.votes import turn_votes
from partwise.search.turned_overlap import turned_intersections


def box_at(x, y, width, height, degrees):
    box = around(np.array([[x, y]], float), np.array([[width, height]], float))
    return turned_corners(box, np.array([degrees], float))[0]


RISING = box_at(100, 80, 80, 20, 30)  # its right end is the higher


def test_a_positive_angle_lifts_the_right_end():
    assert RISING[1, 1] < RISING[0, 1]
    sample = pw.Sample("a.png", corners=[RISING])
    assert sample.angles == pytest.approx([30])
    assert sample.boxes == pytest.approx(bounds(RISING[None]))


@pytest.mark.kernels
@given(st.tuples(*[st.integers(4, 40)] * 4, *[st.sampled_from([0, 10, 45, 90, 133, 180])] * 2))
def test_the_shared_area_is_exact(numbers):
    pair = box_at(0, 0, *numbers[:2], numbers[4]), box_at(1, 0.5, *numbers[2:4], numbers[5])
    edges = np.vstack([ConvexHull(points).equations for points in pair])
    shared = HalfspaceIntersection(edges, np.array([0.5, 0.25])).intersections
    (area,) = turned_intersections(pair[0][None], pair[1][None]).values
    assert area == pytest.approx(ConvexHull(shared).volume, rel=1e-5)


@given(st.integers(-179, 180), st.integers(21, 90), st.integers(0, 3), st.booleans())
def test_a_vote_gives_back_its_box_from_any_first_corner(degrees, length, first, tall):
    labelled = np.roll(box_at(50, 60, length, 20, degrees), first, axis=0)[None]
    votes = turn_votes.encode(labelled, 30)
    boxes, angles = turn_votes.decode(bounds(labelled), votes, 30, tall)
    assert (boxes[0, 3] - boxes[0, 1] > 20.5) == tall
    gaps = np.linalg.norm(turned_corners(boxes, angles)[0][:, None] - labelled[0], axis=2)
    assert gaps.min(axis=1).max() < 0.01
    if first % 2 == tall:
        assert gaps.trace() < 0.01


def write_picture(folder):
    (folder / "images").mkdir()
    Image.new("RGB", (200, 160)).save(folder / "images/a.png")


NUMBERS = " ".join(f"{value:.3f}" for value in RISING.ravel())
SHARES = " ".join(f"{value:.6f}" for value in (RISING / [200, 160]).ravel())
FILES = {
    "labels/a.txt": f"0 {SHARES}\n",
    "labelTxt/a.txt": f"\ufeffimagesource:GoogleEarth\r\ngsd:0.1\r\n{NUMBERS} small ship 0\r\n",
    "annotations.xml": '<annotations><image name="a.png"><box label="ship" xtl="60" ytl="70" '
    'xbr="140" ybr="90" rotation="330"/></image></annotations>',
    "a.xml": "<annotation><object><name>ship</name><robndbox><cx>100</cx><cy>80</cy><w>80</w>"
    f"<h>20</h><angle>{math.radians(330)}</angle></robndbox></object></annotation>",
    "a.csv": "filename,label,cx,cy,w,h,clockwise\na.png,ship,100,80,80,20,-30\n",
    "a.json": json.dumps(
        {"shapes": [{"label": "ship", "shape_type": "rotation", "points": RISING.tolist()}]}
    ),
}


@pytest.mark.parametrize("name", FILES)
def test_turned_boxes_are_read(tmp_path, name):
    write_picture(tmp_path)
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_bytes(FILES[name].encode())
    (sample,) = pw.read_dataset(tmp_path)
    np.testing.assert_allclose(sample.corners, [RISING], atol=0.01)
    assert sample.outlines is None


def test_an_angle_of_unknown_direction_is_not_guessed(tmp_path):
    write_picture(tmp_path)
    (tmp_path / "a.csv").write_text(FILES["a.csv"].replace("clockwise", "angle"))
    with pytest.warns(pw.PartwiseWarning, match="which way"):
        (sample,) = pw.read_dataset(tmp_path)
    assert sample.corners is None
    np.testing.assert_allclose(sample.boxes, bounds(RISING[None]))


@pytest.mark.parametrize("format", ["yolo-obb", "dota", "cvat", "rolabelimg", "coco", "csv"])
def test_turned_boxes_are_written(tmp_path, format):
    write_picture(tmp_path)
    both = [RISING, box_at(190, 20, 30, 50, -100)]  # the second reaches over the border
    sample = pw.Sample(tmp_path / "images/a.png", labels=["a b", "c"], corners=both)
    target = tmp_path / {"cvat": "o.xml", "coco": "o.json", "csv": "o.csv"}.get(format, "out")
    pw.write_dataset([sample], target, format)
    (read,) = pw.read_dataset(target)
    assert read.labels.tolist() == ["a b", "c"]
    np.testing.assert_allclose(read.corners, both, atol=0.02)
    with pytest.warns(pw.PartwiseWarning, match="holds no angles"):
        pw.write_dataset([sample], tmp_path / "upright", "yolo")


def test_turned_boxes_come_from_masks(tmp_path):
    write_picture(tmp_path)
    mask = Image.new("L", (200, 160))
    ImageDraw.Draw(mask).polygon((RISING - 0.5).ravel().tolist(), 255)
    mask.save(tmp_path / "images/a_mask.png")
    pw.write_dataset(pw.read_dataset(tmp_path / "images"), tmp_path / "out", "dota")
    for (sample,) in (
        pw.read_dataset(tmp_path / "images", turned=True),
        pw.read_dataset(tmp_path / "out"),
    ):
        np.testing.assert_allclose(sample.corners, [RISING], atol=2.5)  # Pillow draws it wider


def test_scoring_uses_the_turned_overlap():
    sample = pw.Sample("a.png", corners=[RISING])
    for degrees, right in ((34, 1), (-30, 0)):  # the second has the very same upright box
        points = box_at(100, 80, 80, 20, degrees)[None]
        found = pw.Detections(bounds(points), [0.9], ["object"], np.array([degrees]), points)
        figures = pw.score_detections([sample], [found]).mean
        assert figures.ap50 == right
        assert figures.angle_error == (pytest.approx(4) if right else None)


def rods(seed):
    """Three lie side by side, at any angle."""
    rng = np.random.default_rng(seed)
    picture, degrees = background(rng, (128, 128)), rng.uniform(-90, 90)
    across = box_at(0, 0, 0, 34, degrees)[0]
    middle = rng.uniform(56, 72, 2)
    labels = [
        box_at(*(middle + step * across), rng.uniform(60, 76), 12, degrees) for step in (-1, 0, 1)
    ]
    masks = [Image.new("1", picture.size) for _ in labels]
    for points, mask in zip(labels, masks, strict=True):
        ImageDraw.Draw(mask).polygon((points - 0.5).ravel().tolist(), 1)
        picture.paste((240, 230, 60), mask=mask)
    return pw.Sample(np.array(picture), labels="rod", corners=labels, outlines=masks)


def test_votes_predict_the_angle_and_part_close_neighbours(tmp_path):
    quick("votes", views=256).fit(map(rods, range(8))).save(tmp_path / "rods.pw")
    model = pw.load(tmp_path / "rods.pw")
    figures = pw.evaluate_detector(model, map(rods, range(50, 58))).mean
    assert min(figures.ap50, figures.f1, figures.mask_ap50) > 0.85
    assert figures.angle_error < 4
    with pytest.warns(pw.PartwiseWarning, match="one upright search"):
        assert same(model.detect(rods(50).image, angles=(-180, 180)), model.detect(rods(50).image))
    with pytest.raises(pw.PartwiseError, match="upright boxes alone"):
        pw.export(model, tmp_path / "rods.onnx")


def flag_at_any_angle(seed):
    rng = np.random.default_rng(seed)
    picture, points = background(rng, (110, 110)), box_at(55, 55, 44, 56, rng.uniform(-180, 180))
    shape = points[0] + np.array(SHAPES["flag"]) @ (points[[1, 3]] - points[0])
    ImageDraw.Draw(picture).polygon(shape.ravel().tolist(), (235, 225, 215))
    return pw.Sample(np.array(picture), labels="flag", corners=[points])


def test_a_template_learns_turned_objects_upright_and_searches_every_angle(tmp_path):
    pw.HOGDetector(rotate="any").fit(map(flag_at_any_angle, range(14))).save(tmp_path / "m.pw")
    model = pw.load(tmp_path / "m.pw")
    for sample in map(flag_at_any_angle, range(50, 54)):
        best = model.detect(sample.image, threshold=0)[:1]
        assert abs(wrapped(best.angles - sample.angles)) < 10
    with pytest.raises(pw.PartwiseError, match="cannot learn every angle"):
        pw.ImplicitShapeModel(rotate="any").fit(scenes(2))


def test_angles_do_no_harm_to_a_model_of_objects_that_lie_every_way():
    train = [replace(flag_at_any_angle(seed), corners=None) for seed in range(30)]
    model = pw.HOGDetector().fit(train)
    picture = flag_at_any_angle(50).image
    with pytest.warns(pw.PartwiseWarning, match="one upright search"):
        found = model.detect(picture, threshold=0, angles=(-180, 180))
    assert same(found, model.detect(picture, threshold=0))


def test_a_turned_search_finds_nothing_beyond_the_border(model, two_flags):
    found = model.detect(two_flags.image, threshold=0, angles=(45, 45))
    picture = corners(np.array([[0.0, 0, 200, 160]]))
    boxes, _ = from_corners(found.corners)
    inside = turned_intersections(found.corners, picture).values
    assert len(found) > 0
    assert (inside > 0.5 * (boxes[:, 2:] - boxes[:, :2]).prod(axis=1)).all()
