"""Videos are read as a player shows them, and only a broken one is called broken."""

import json
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import pytest
from PIL import Image
from skimage import data

import partwise as pw
from partwise.cli.main import main

pytestmark = pytest.mark.filterwarnings("error::partwise.PartwiseWarning")
NOISE = np.random.default_rng(0).integers(256, size=(48, 64, 3), dtype="u1")


def film(path, stamps, pixels=NOISE, aspect=None, codec=("libx264", {}), **options):
    with av.open(str(path), "w", options=options) as video:
        video.metadata["title"] = "cafe"
        stream = video.add_stream(codec[0], rate=25, options=codec[1])
        stream.codec_context.height, stream.codec_context.width = pixels.shape[:2]
        if aspect:
            stream.codec_context.sample_aspect_ratio = aspect
        for stamp in stamps:
            frame = av.VideoFrame.from_ndarray(np.roll(pixels, stamp, axis=1))
            frame.pts = stamp
            video.mux(stream.encode(frame))
        video.mux(stream.encode())
    return path


def times(path):
    return [frame.place["time"] for frame in pw.read_frames(path)]


@pytest.mark.parametrize("ending", ["avi", "mp4", "mkv", "ts", "m2ts", "flv", "asf", "h264"])
def test_times_start_at_zero_and_rise_evenly(tmp_path, ending):
    assert times(film(tmp_path / f"a.{ending}", range(20))) == pytest.approx(np.arange(20) / 25)


@pytest.mark.parametrize("ending", ["avi", "mp4", "mkv"])
def test_dropped_frames_are_a_gap_in_time_and_no_damage(tmp_path, ending):
    stamps = [0, 1, 2, 30, 31, 60]
    path = film(tmp_path / f"a.{ending}", stamps, codec=("mpeg4", {}))
    assert times(path) == pytest.approx(np.divide(stamps, 25))


def test_frames_that_an_edit_list_hides_are_not_missed(tmp_path):
    assert len(times(film(tmp_path / "a.mp4", range(-25, 25)))) == 25


def test_a_title_that_is_not_utf8(tmp_path):
    path = film(tmp_path / "a.avi", range(3))
    path.write_bytes(path.read_bytes().replace(b"cafe", b"caf\xe9"))
    assert len(times(path)) == 3


@pytest.mark.parametrize("ending", ["avi", "mp4", "mkv"])
def test_a_file_that_was_cut_off_is_named(tmp_path, ending):
    options = {"movflags": "faststart"} if ending == "mp4" else {}
    path = film(tmp_path / f"a.{ending}", range(60), codec=("mpeg4", {"g": "1"}), **options)
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    with pytest.warns(pw.PartwiseWarning, match=f"a.{ending}"):
        assert 5 < len(times(path)) < 40


def test_wide_pixels_are_searched_and_drawn_as_they_are_shown(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    shown = Image.fromarray(data.astronaut()[:256, 96:352])
    film(Path("a.mp4"), [0], np.array(shown.resize((128, 256))), Fraction(2))
    assert main(["detect", "face", "a.mp4", "--draw", "out", "--jobs", "1"]) == 0
    x, y = json.loads(capsys.readouterr().out)[0]["bbox"][:2]
    np.testing.assert_allclose([x, y], pw.load("face").detect(shown).boxes[0, :2], atol=8)
    assert [frame.image.shape for frame in pw.read_frames("out/a.mp4")] == [(256, 256, 3)]
