"""Dots as labels, and a mask file for each object."""

import json

import numpy as np
import pytest
import tifffile
from PIL import Image, ImageDraw
from scenes import background, quick

import partwise as pw
from partwise.cli.main import main
from partwise.core.boxes import around, sizes
from partwise.imaging.dot_size import with_dot_sizes

DOTS = np.array([[20.5, 30.5], [70.5, 10.5]])
NAPARI = "index,axis-0,axis-1\n0.0,30.0,20.0\n1.0,10.0,70.0\n"
POINTS = [{"label": "cell", "shape_type": "point", "points": [dot]} for dot in DOTS.tolist()]
FILES = {
    "plain": ("dots.csv", "filename,label,x,y\na.png,cell,20.5,30.5\na.png,cell,70.5,10.5\n"),
    "spreadsheet": ("dots.csv", "\ufeffY;X;File\r\n30,5;20,5;a.png\r\n10,5;70,5;a.png\r\n"),
    "imagej": ("a.csv", " ,Area,Mean,Min,Max,X,Y\n1,0,9,9,9,20.5,30.5\n2,0,7,7,7,70.5,10.5\n"),
    "imagej titles": ("Results.csv", " ,Label,X,Y\n1,a.png,20.5,30.5\n2,a.png:01,70.5,10.5\n"),
    "napari": ("a_points.csv", NAPARI),
    "labelme": ("a.json", json.dumps({"shapes": POINTS, "imagePath": "a.png"})),
    "cvat": (
        "annotations.xml",
        '<annotations><image name="a.png"><points label="cell" points="20.5,30.5;70.5,10.5"/>'
        "</image></annotations>",
    ),
}


@pytest.fixture
def folder(tmp_path, rng):
    background(rng, (96, 64)).save(tmp_path / "a.png")
    return tmp_path


@pytest.mark.parametrize("kind", FILES)
def test_dots_are_read(folder, kind):
    name, text = FILES[kind]
    (folder / name).write_bytes(text.encode())
    for source in (folder, folder / name):
        (sample,) = pw.read_dataset(source, dot_size=12)
        assert sample.path == folder / "a.png"
        assert sample.dots.tolist() == DOTS.tolist()
        assert sample.boxes.tolist() == around(DOTS, np.full(2, 12)).tolist()
        assert len(set(sample.labels)) == 1


def test_imagej_measures_in_the_units_of_its_picture(tmp_path):
    scale = {"resolution": (4, 4), "metadata": {"unit": "um"}}
    tifffile.imwrite(tmp_path / "a.tif", np.zeros((64, 96), np.uint8), imagej=True, **scale)
    (tmp_path / "a.csv").write_text(" ,X,Y,Counter\n1,5.125,7.625,0\n2,17.625,2.625,1\n")
    with pytest.warns(pw.PartwiseWarning, match="in its units"):
        (sample,) = pw.read_dataset(tmp_path, dot_size=12)
    assert (sample.dots.tolist(), sample.labels.tolist()) == (DOTS.tolist(), ["0", "1"])


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("Points.csv", NAPARI, "no picture has its name"),
        ("a.csv", "index,axis-0,axis-1,axis-2\n0,0,5,5\n1,3,5,5\n", "several slices"),
        ("a.csv", "filename,x,y,width\na.png,1,2,3\n", "no box or dot"),
    ],
)
def test_unclear_tables_are_refused(folder, name, text, message):
    (folder / name).write_text(text)
    with pytest.raises(pw.PartwiseError, match=message):
        pw.read_dataset(folder / name)


def test_a_picture_without_a_table_is_no_background(folder):
    (folder / "a.csv").write_text(NAPARI)
    (folder / "b.png").write_bytes((folder / "a.png").read_bytes())
    with pytest.warns(pw.PartwiseWarning, match="b.png: it has no label file"):
        assert len(pw.read_dataset(folder, dot_size=12)) == 1


@pytest.mark.parametrize(
    ("name", "ground", "inks", "labels"),
    [
        ("a_dots.png", "black", ["white", "white"], ["object"] * 2),
        ("adots.png", "black", ["#010101", "#010101"], ["object"] * 2),
        ("dots/a.png", "white", ["black", "black"], ["object"] * 2),
        ("a_dots.png", "black", ["red", "lime"], ["green", "red"]),
    ],
)
def test_dot_pictures_are_read(folder, name, ground, inks, labels):
    picture = Image.new("RGB", (96, 64), ground)
    for (x, y), ink in zip(DOTS - 0.5, inks, strict=True):
        ImageDraw.Draw(picture).rectangle((x - 1, y - 1, x + 1, y + 1), ink)
    (folder / name).parent.mkdir(exist_ok=True)
    picture.save(folder / name)
    (sample,) = pw.read_dataset(folder, dot_size=12)
    assert (sample.dots.tolist(), sample.labels.tolist()) == (DOTS[::-1].tolist(), labels)


@pytest.mark.parametrize("name", ["o.csv", "o.json", "o.xml", "out"])
def test_dots_are_written(folder, name):
    format = {"o.csv": "csv", "o.json": "coco", "o.xml": "cvat", "out": "labelme"}[name]
    samples = [pw.Sample(folder / "a.png", dots=DOTS)]
    pw.write_dataset(samples, folder / name, format)
    assert pw.read_dataset(folder / name, dot_size=9)[0].dots.tolist() == DOTS.tolist()


def cells(seed, diameter=18, count=12):
    rng = np.random.default_rng(seed)
    picture = background(rng, (8 * diameter, 7 * diameter))
    places = rng.permutation(list(np.ndindex(5, 4)))[:count]
    dots = diameter * (1.5 * places + 1 + rng.uniform(-0.2, 0.2, places.shape))
    for dot in dots.tolist():
        ImageDraw.Draw(picture).circle(dot, diameter / 2, (40, 10, 70))
    return pw.Sample(np.array(picture), labels="cell", dots=dots)


@pytest.mark.parametrize("diameter", [8, 18, 60])
@pytest.mark.parametrize("count", [2, 12])
def test_the_size_is_told_from_the_pictures(diameter, count):
    samples = with_dot_sizes([cells(seed, diameter, count) for seed in range(5)])
    assert sizes(samples[0].boxes).max() == pytest.approx(diameter, rel=0.5)


def test_dots_are_scored_by_distance():
    (sample,) = with_dot_sizes([pw.Sample(np.zeros((64, 96)), dots=[[1, 30], [70, 30]])], 20)
    found = pw.Detections(
        around(np.array([[9, 34], [79, 36]]), np.full(2, 2)), [1, 1], ["object"] * 2
    )
    assert pw.score_detections([sample], [found]).mean.recall == 0.5


def test_from_dots_to_a_count(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    quick("votes").fit(map(cells, range(8))).save("cells.pw")
    test = cells(50, count=15)
    Image.fromarray(test.image).save("a.png")
    pw.write_dataset([pw.Sample("a.png", labels="cell", dots=test.dots)], "test.csv", "csv")
    assert main(["evaluate", "cells.pw", "test.csv", "--json"]) == 0
    figures = json.loads(capsys.readouterr().out)
    assert (figures["count_error"], figures["f1"]) == (0, 1)
    assert main(["detect", "cells.pw", "a.png", "-o", "found.csv", "--table", "t.csv"]) == 0
    assert "sizes are nominal" in capsys.readouterr().err
    assert ",,,,," in (tmp_path / "t.csv").read_text()
    assert len(pw.read_dataset("found.csv")[0].dots) == 15


@pytest.mark.parametrize("places", [("x/images/x.png", "x/masks"), ("images/x.png", "masks/x")])
def test_a_mask_file_for_each_object(tmp_path, rng, places):
    picture, masks = (tmp_path / place for place in places)
    picture.parent.mkdir(parents=True)
    masks.mkdir(parents=True)
    background(rng, (96, 64)).save(picture)
    boxes = [[10, 10, 30, 40], [30, 10, 50, 40]]  # they touch
    for number, box in enumerate(boxes):
        mask = Image.new("L", (96, 64))
        mask.paste(255, box)
        mask.save(masks / f"{number}f3c.png")
    (sample,) = pw.read_dataset(tmp_path)
    assert sample.boxes.tolist() == boxes
    assert sample.masks.sum(axis=(1, 2)).tolist() == [600, 600]
