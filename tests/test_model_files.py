import json
import lzma
import os
from pathlib import Path

import numpy as np
import pytest
from safetensors import safe_open
from safetensors.numpy import load_file, save_file
from scenes import finds_exactly, same

import partwise as pw
from partwise.core.methods import DETECTORS
from partwise.core.model_file import FORMAT_VERSION
from partwise.network.pretrained import load_weights

RELEASED = Path(__file__).parent / "models"


@pytest.fixture
def saved(model, tmp_path):
    model.save(tmp_path / "Übung 猫.pw")
    return tmp_path / "Übung 猫.pw"


def test_round_trip(model, saved, two_flags):
    loaded = pw.load(saved)
    assert repr(loaded) == repr(model)
    assert same(*(detector.detect(two_flags.image, threshold=0) for detector in (model, loaded)))


@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
def test_a_file_of_each_format_version_still_works(version, two_flags):
    found = pw.load(RELEASED / f"hog-format-{version}.pw").detect(two_flags.image)
    assert finds_exactly(found, two_flags.boxes, 0.75)


@pytest.mark.parametrize("method", [*(name for name in DETECTORS if name != "votes"), "layout"])
def test_a_released_file_of_each_detector_still_works(method, two_flags, tmp_path):
    (path,) = RELEASED.glob(f"{method}-format-1.pw*")
    stored = path.read_bytes()
    (tmp_path / "old.pw").write_bytes(lzma.decompress(stored) if path.suffix == ".xz" else stored)
    found = pw.load(tmp_path / "old.pw").detect(two_flags.image, threshold=0)[:2]
    # A constellation has seen no boxes.
    assert finds_exactly(found, two_flags.boxes, 0.4 if method == "constellation" else 0.7)


def test_a_released_votes_file_still_works(two_flags, tmp_path):
    """The pretrained weights are not ours to keep, so they are put back in."""
    path = RELEASED / "votes-format-2-without-network.pw"
    with safe_open(path, "numpy") as file:
        metadata = file.metadata()
    network = {f"network.{name}": array for name, array in load_weights().items()}
    save_file(load_file(path) | network, tmp_path / "old.pw", metadata)
    assert finds_exactly(pw.load(tmp_path / "old.pw").detect(two_flags.image), two_flags.boxes, 0.7)


def template(header):
    return header["model"]["templates"][0]


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda header, _: header.update(format=FORMAT_VERSION + 1), "Upgrade partwise"),
        (lambda header, _: header.update(method="future"), "Upgrade partwise"),
        (lambda header, _: header["model"].pop("rules"), "damaged"),
        (lambda header, _: header["model"]["rules"][0].update(slope=0), "out of range"),
        (lambda header, _: header["model"]["features"].update(cell_size=0), "cell_size"),
        (lambda header, _: header["model"]["features"].update(kind="dalal-triggs"), "damaged"),
        (lambda header, _: template(header).update(label=1), "label"),
        (lambda header, _: template(header).update(overhang=[99, 0]), "overhang"),
        (lambda header, _: template(header).update(box=[0, 0, 0, float("nan")]), "box"),
        (lambda _, arrays: arrays.pop("template.1.weights"), "missing"),
        (lambda _, arrays: arrays["template.0.weights"].fill(np.nan), "not finite"),
        (
            lambda _, arrays: arrays.update(
                {"template.0.regression": np.zeros((4, 1, 1, 40), "f")}
            ),
            "shape",
        ),
    ],
)
def test_damaged_models_are_refused(saved, damage, message):
    with safe_open(saved, "numpy") as file:
        header = json.loads(file.metadata()["partwise"])
    arrays = {name: array.copy() for name, array in load_file(saved).items()}
    damage(header, arrays)
    save_file(arrays, saved.with_name("bad.pw"), {"partwise": json.dumps(header)})
    with pytest.raises(pw.PartwiseError, match=message):
        pw.load(saved.with_name("bad.pw"))


@pytest.mark.parametrize("length", [0, 5, 100, -1])
def test_truncated_models_are_refused(saved, length):
    saved.write_bytes(saved.read_bytes()[:length])
    with pytest.raises(pw.PartwiseError, match="truncated"):
        pw.load(saved)


def test_an_interrupted_save_leaves_the_earlier_file(model, tmp_path, monkeypatch):
    def interrupt(_):
        raise KeyboardInterrupt

    (tmp_path / "model.pw").write_text("earlier")
    monkeypatch.setattr(os, "fsync", interrupt)
    with pytest.raises(KeyboardInterrupt):
        model.save(tmp_path / "model.pw")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["earlier"]
