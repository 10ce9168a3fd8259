"""Tracks, unique counts and crossings."""

import csv
import json

import numpy as np
import pytest
from PIL import Image
from scenes import scene

import partwise as pw
from partwise.cli.main import main
from partwise.core.boxes import around, clip, iou, sizes
from partwise.io.frames import writing_video

SIZE = 640, 360


def traffic(seed, count=50):
    """Frames of detections, and each object's direction. Objects pass, cross and are hidden.

    Of two that overlap much, one is missed. The border cuts boxes, and edges are noisy.
    """
    rng = np.random.default_rng(seed)
    rightward = rng.random(count) < 0.5
    extents = rng.uniform(24, 44, (count, 2))
    starts = np.column_stack([np.where(rightward, -25, 665), rng.uniform(40, 320, count)])
    lengths = rng.integers(50, 140, count)
    goals = np.column_stack([640 - starts[:, 0], rng.uniform(40, 320, count)])
    births = 9 * np.arange(count) + rng.integers(0, 9, count)
    hiding = births + rng.integers(10, lengths - 10)
    frames = []
    for frame in range((births + lengths).max()):
        shares = ((frame - births) / lengths)[:, None]
        boxes = around(starts + shares * (goals - starts), extents) + rng.normal(0, 0.7, (count, 4))
        boxes = clip(boxes, SIZE)
        seen = (sizes(boxes) > extents / 2).all(axis=1) & ~np.isin(frame - hiding, range(5))
        boxes = boxes[seen]
        boxes = rng.permutation(boxes[~np.triu(iou(boxes, boxes) > 0.45, 1).any(axis=0)])
        frames.append(pw.Detections(boxes, np.full(len(boxes), 0.9), ["car"] * len(boxes)))
    return frames, rightward


@pytest.mark.parametrize("seed", range(5))
def test_fifty_objects_are_counted_once(seed):
    frames, rightward = traffic(seed)
    tracked = pw.track(frames)
    assert set(np.concatenate([found.ids for found in tracked]).tolist()) - {0} == set(range(1, 51))
    assert pw.count_crossings(tracked, (320, 0, 320, 360)) == {
        "car": {"rightward": rightward.sum(), "leftward": (~rightward).sum()}
    }


def moving(*paths, labels=None):
    """Each path gives an object's centre in each frame, or None."""
    frames = []
    for number, places in enumerate(zip(*paths, strict=True)):
        middles = np.reshape([place for place in places if place is not None], (-1, 2))
        names = [labels[number] if labels else "car"] * len(middles)
        frames.append(pw.Detections(around(middles, np.full(2, 20)), [0.9] * len(names), names))
    return frames


def ids_of(frames, **options):
    return [found.ids.tolist() for found in pw.track(frames, **options)]


def test_objects_keep_their_ids_through_each_other():
    there, back = (
        [(8 * step, 50) for step in range(20)],
        [(155 - 8 * step, 52) for step in range(20)],
    )
    back[9:12] = [None] * 3
    assert {tuple(ids) for ids in ids_of(moving(there, back))} == {(1, 2), (1,)}


def test_an_object_may_move_by_more_than_its_size():
    assert ids_of(moving([(30 * step, 0) for step in range(6)])) == [[1]] * 6


def test_a_glimpse_is_kept_but_not_counted():
    stray = [None, None, (300, 300), None, None]
    assert ids_of(moving([(5, 5)] * 5, stray))[2] == [1, 0]
    assert ids_of(moving([(5, 5)] * 5, stray), min_frames=1)[2] == [1, 2]
    assert ids_of(moving([(5, 5)] * 2)) == [[1], [1]]


def test_a_long_gap_ends_a_track():
    path = [(5, 5)] * 3 + [None] * 4 + [(5, 5)] * 3
    assert [ids_of(moving(path), max_gap=gap)[-1] for gap in (3, 4)] == [[2], [1]]


def test_wavering_counts_once_and_only_between_the_ends():
    path = [(40, y) for y in (30, 38, 46, 51, 49, 51, 49, 54, 62, 70)]
    tracked = pw.track(moving(path, labels=["bus"] + ["car"] * 9))
    for line in ((0, 50, 99, 50), (99, 50, 0, 50)):
        assert pw.count_crossings(tracked, line) == {"car": {"downward": 1, "upward": 0}}
    assert pw.count_crossings(tracked, (60, 50, 99, 50)) == {"car": {"downward": 0, "upward": 0}}
    with pytest.raises(pw.PartwiseError, match="two different points"):
        pw.count_crossings(tracked, (5, 5, 5, 5))


def test_the_command_counts_a_video(model, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    model.save("flags.pw")
    with writing_video(tmp_path / "road.mp4") as add:
        for step in range(14):
            boxes = [
                [10 + 10 * step, 8, 54 + 10 * step, 64],
                [146 - 9 * step, 96, 190 - 9 * step, 152],
            ]
            add(Image.fromarray(scene(1, boxes[: 1 + (step != 6)]).image), step / 25)
    line = (
        "flags.pw road.mp4 --line 100 0 100 160 -o all.json --counts n.csv --table t.csv --draw out"
    )
    assert main(["detect", *line.split()]) == 0
    assert "Counted 2 flag in 14 frames" in capsys.readouterr().err
    assert (tmp_path / "n.csv").read_text().splitlines() == [
        "file_name,frame,label,count,rightward,leftward",
        "road.mp4,,flag,2,1,1",
    ]
    rows = json.loads((tmp_path / "all.json").read_text())
    assert len({(row["id"], row["bbox"][1] > 50) for row in rows}) == 2
    table = list(csv.DictReader((tmp_path / "t.csv").read_text().splitlines()))
    assert [(int(row["frame"]), int(row["id"])) for row in table] == [
        (row["frame"], row["id"]) for row in rows
    ]
    assert main(["train", "road.mp4", "--motion", "--method", "hog", "-o", "moving.pw"]) == 0
    assert "27 road" in capsys.readouterr().err


def test_what_enters_where_another_object_left_is_a_new_one():
    lefts = [*range(540, 626, 6), *range(622, 540, -6)]
    frames = [pw.Detections([[x, 50, min(x + 36, 640), 86]], [0.9], ["car"]) for x in lefts]
    tracked = pw.track(frames)
    assert (tracked[0].ids.tolist(), tracked[-1].ids.tolist()) == ([1], [2])


def test_a_whole_object_may_bounce_off_the_border():
    path = [(x, 50) for x in (*range(570, 630, 2), *range(630, 570, -2))]
    assert {found.ids[0] for found in pw.track(moving(path))} == {1}
