"""Tables, crops, counts and drawings."""

import csv
import math
from dataclasses import replace

import numpy as np
import pytest
import tifffile
from PIL import Image
from scenes import scene

import partwise as pw
from partwise.cli.main import main
from partwise.core.arrays import objects
from partwise.core.boxes import around, bounds, rotation, turned_corners, wrapped
from partwise.evaluate.curves import Curve
from partwise.quantify.cutouts import cut_out
from partwise.training.calibration import choose_cut

MIDDLE = np.array([50.0, 45])


def bar(length, width, degrees):
    points = np.stack(np.meshgrid(np.arange(100), np.arange(90)), axis=2) + 0.5 - MIDDLE
    return (np.abs(points @ rotation(degrees)) <= [length / 2, width / 2]).all(axis=2)


def outlined(mask):
    figures = objects([pw.SoftMask(mask.astype(np.float32), (0, 0, 100, 90), (100, 90))])
    return pw.Detections([[0, 0, 100, 90]], [0.9], ["bar"], figures=figures)


def turned(length, width, degrees):
    corners = turned_corners(around(MIDDLE, np.array([length, width]))[None], np.array([degrees]))
    return pw.Detections(bounds(corners), [0.9], ["bar"], np.array([degrees]), corners)


@pytest.mark.parametrize("degrees", [0, 17, 45, 90, -60])
@pytest.mark.parametrize("sides", [(60, 14), (40, 40)])
def test_a_bar_by_its_mask_and_by_its_turned_box(sides, degrees):
    mask = bar(*sides, degrees)
    picture = np.where(mask, 3000, 7).astype(np.uint16)
    for found in (outlined(mask), turned(*sides, degrees)):
        table = {
            name: column.item() for name, column in pw.measure(picture, found, pixel_size=2).items()
        }
        assert [table["centre_x"], table["centre_y"]] == pytest.approx(MIDDLE, abs=0.1)
        assert [table["length"], table["width"]] == pytest.approx(2 * np.array(sides), abs=2)
        assert abs(wrapped(table["angle"] - degrees, 90 if sides == (40, 40) else 180)) <= 1
        assert table["area"] == pytest.approx(4 * math.prod(sides), rel=0.04)
        assert table["mean_intensity"] == 3000


def test_intensities_leave_out_alpha_and_gaps():
    found = pw.Detections([[0, 0, 4, 2]], [0.9], ["x"])
    colour = np.full((9, 9, 4), [10, 20, 60, 255], np.uint8)
    gaps = np.full((9, 9), -2.5, np.float32)
    gaps[0, 0] = np.nan
    assert [pw.measure(image, found)["mean_intensity"].item() for image in (colour, gaps)] == [
        30,
        -2.5,
    ]


def test_nominal_sizes_are_not_measured_and_nothing_is_an_empty_table():
    table = pw.measure(np.ones((9, 9)), pw.Detections([[0, 0, 4, 2]], [0.9], ["x"], nominal=True))
    assert np.isnan([table[name] for name in ("length", "width", "angle", "area")]).all()
    assert table["centre_x"].tolist() == [2]
    assert {len(column) for column in pw.measure(np.ones((9, 9)), pw.Detections()).values()} == {0}


def test_a_turned_crop_is_upright():
    picture = np.where(bar(60, 20, 30), 900, 0).astype(np.uint16)
    picture[:, 62:] //= 2  # its right end
    ((crop,),) = cut_out(picture, turned(60, 20, 30))
    assert crop.shape == (20, 60)
    assert crop.dtype == np.uint16
    assert {*crop[2:-2, 2:20].ravel().tolist()} == {900}
    assert {*crop[2:-2, -7:-2].ravel().tolist()} == {450}


def test_the_command_writes_a_table_and_crops(model, two_flags, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    model.save("flags.pw")
    deep = two_flags.image.astype(np.uint16) * 257
    tifffile.imwrite("=deep.tif", deep)
    Image.fromarray(scene(5, []).image).save("empty.png")
    line = (
        "detect flags.pw =deep.tif empty.png -o all.json --table t.csv --pixel-size 0.001 --crops c"
    )
    assert main(line.split()) == 0
    lines = (tmp_path / "t.csv").read_text().splitlines()
    titles = (
        "file_name,frame,id,label,score,centre_x,centre_y,length,width,angle,area,mean_intensity"
    )
    assert lines[0] == titles
    rows, found = list(csv.DictReader(lines)), model.detect("=deep.tif")
    assert [(row["file_name"], row["id"]) for row in rows] == [
        ("'=deep.tif", "1"),
        ("'=deep.tif", "2"),
    ]
    areas = (found.boxes[:, 2:] - found.boxes[:, :2]).prod(axis=1) * 1e-6
    assert [float(row["area"]) for row in rows] == pytest.approx(areas, rel=1e-5)
    crop = tifffile.imread("c/=deep-crop_0002.tif")
    assert crop.mean() == pytest.approx(float(rows[1]["mean_intensity"]), rel=0.03)

    assert main([*line.split(), "--max-detections", "1"]) == 0
    assert [path.name for path in (tmp_path / "c").glob("=*")] == ["=deep-crop_0001.tif"]
    (tmp_path / "c/=deep-crop_0007.png").write_bytes(b"mine")
    assert main(line.split()) == 2
    assert "no earlier output" in capsys.readouterr().err


def test_counts_and_confusion():
    boxes = 20 * np.arange(4)[:, None] + np.array([0, 0, 10, 10])
    samples = [
        pw.Sample("a.png", boxes, ["cat", "cat", "dog", "dog"], ignore=[False, False, False, True]),
        pw.Sample("b.png", boxes[:1], "cat"),
    ]
    found = [
        pw.Detections(boxes, [0.9, 0.8, 0.2, 0.7], ["cat", "dog", "dog", "dog"]),
        pw.Detections(boxes[:3], [0.9, 0.8, 0.7], ["cat"] * 3),
    ]
    result = pw.score_detections(samples, found).as_dict()
    cats = result["classes"]["cat"]
    assert (cats["count_error"], cats["count_bias"]) == pytest.approx((1, 1 / 3))
    assert (result["count_error"], result["count_bias"]) == pytest.approx((3 / 4, 1 / 4))
    assert result["labels"] == ["cat", "dog", "(nothing)"]
    assert result["confusion"] == [[2, 1, 0], [0, 0, 1], [2, 0, 0]]


def test_the_threshold_of_a_crowd_gives_its_count(rng):
    """A fifth of the objects is never found, so the best F1 would count too few."""
    scores = np.append(rng.normal(0.5, 0.3, 1600), rng.normal(-0.6, 0.3, 3000))
    curve = Curve.from_verdicts(scores, (np.arange(4600) < 1600).astype(int), 2000, 50)
    assert np.count_nonzero(scores >= curve.best_f1()[1]) < 1700
    assert np.count_nonzero(scores >= choose_cut(curve, 0.2, 0)) == pytest.approx(2000, rel=0.02)


def test_a_crowd_stays_visible_and_parts_come_on_request():
    corners = 30 * np.array(list(np.ndindex(8, 7))) + 5.0
    boxes = np.hstack([corners, corners + 22])
    crowd = pw.Detections(boxes, np.full(56, 0.9), ["nucleus"] * 56)
    picture = np.full((256, 256, 3), 90, np.uint8)
    drawn = np.array(pw.annotate(picture, crowd))
    for left, top, right, bottom in boxes.astype(int):
        assert (drawn[top + 3 : bottom - 3, left + 3 : right - 3] == 90).all()
    assert (drawn[-14:] != 90).any()  # the legend
    with_parts = replace(crowd, parts=boxes[:, None] + [5, 5, -5, -5])
    assert np.array_equal(pw.annotate(picture, with_parts), drawn)
    assert not np.array_equal(pw.annotate(picture, with_parts, parts=True), drawn)


def test_supervision_takes_the_detections():
    supervision = pytest.importorskip("supervision")
    found = replace(outlined(bar(60, 14, 0)), classes=("rod", "bar"), ids=np.array([7]))
    handed = found.to_supervision()
    assert isinstance(handed, supervision.Detections)
    assert (handed.class_id.tolist(), handed.tracker_id.tolist()) == ([1], [7])
    assert handed.area.tolist() == [840]
    assert len(found[:0].to_supervision()) == 0
