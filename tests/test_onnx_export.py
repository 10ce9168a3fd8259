"""An exported graph gives the boxes of ``detect``."""

import copy
import json
from dataclasses import replace

import numpy as np
import onnx
import onnxruntime
import pytest
from PIL import Image
from scenes import scene

import partwise as pw
from partwise.cli.main import main
from partwise.methods.votes import head, voting_network
from partwise.methods.votes.second_look import DEPTH, SecondLook, count_features


@pytest.fixture
def votes(trained):
    return copy.copy(trained("votes"))


@pytest.fixture
def compare(tmp_path):
    """Checks that the graph and ``detect`` agree, and gives the detections of each picture."""

    def check(model, *pictures):
        pw.export(model, tmp_path / "model.onnx")
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        session = onnxruntime.InferenceSession(tmp_path / "model.onnx", options)
        classes = np.array(json.loads(session.get_modelmeta().custom_metadata_map["classes"]))
        results = [model.detect(picture, jobs=1) for picture in pictures]
        for picture, found in zip(pictures, results, strict=True):
            boxes, scores, labels = session.run(None, {"image": np.asarray(picture, np.float32)})
            assert classes[labels].tolist() == found.labels.tolist()
            np.testing.assert_allclose(boxes, found.boxes, atol=0.05)
            np.testing.assert_allclose(scores, found.scores, atol=1e-3)
        return results

    return check


def resized(sample, size):
    return np.asarray(Image.fromarray(sample.image).resize(size))


def changed(model, **fields):
    """With other fields in its voter. The ending shares the limits of overlap."""
    model._adopt(replace(model.voter_, **fields))
    limits = {"max_iou": model.voter_.max_iou, "max_cover": model.voter_.max_cover}
    model.rules_ = [replace(rule, **limits) for rule in model.rules_]
    return model


def test_pictures_of_any_size(votes, compare, two_flags):
    sizes = [(200, 160), (157, 131), (611, 489), (1, 1), (3, 90)]
    found = compare(votes, *(resized(two_flags, size) for size in sizes))
    assert all(len(objects) >= 2 for objects in found[:3])
    assert found[2].boxes[:, 3].max() > 350  # from a coarser level


def test_no_detections(votes, compare):
    assert len(compare(votes, scene(5, []).image)[0]) == 0
    votes.threshold_ = 0.0
    assert len(compare(votes, np.full((90, 70, 3), 235, np.uint8))[0]) == 0


def test_a_reducing_scale_and_tiles(votes, compare, two_flags, monkeypatch):
    monkeypatch.setattr(voting_network, "TILE_SIDE", 96)
    zoom = votes.voter_.scale.zoom / 7.3
    changed(votes, scale=replace(votes.voter_.scale, zoom=zoom))
    assert len(compare(votes, resized(two_flags, (1461, 1167)))[0]) >= 2


def test_suppression_by_overlap_and_by_cover(votes, compare, two_flags):
    votes.threshold_ = 0.0
    counts = [
        len(compare(changed(votes, max_iou=iou, max_cover=cover), two_flags.image)[0])
        for iou, cover in ((1.0, 1.0), (0.2, 1.0), (1.0, 0.3))
    ]
    assert counts[0] > max(counts[1:])


def test_several_classes_and_many_bands(votes, compare, two_flags, rng):
    """The trained head gets a second group of bands, a second class, and a random second look."""
    layers = dict(votes.voter_.layers)
    for name in head.INPUT_LAYERS:
        weights, bias = layers[name]
        layers[name] = head.Layer(np.vstack([0.7 * weights, 0.3 * weights]), bias)
    channels = [*range(head.FIRST_CLASS + 1), head.DISTANCES.start]
    weights, bias = (array[..., channels] for array in layers["votes"])
    weights[:, -2], bias[-2] = weights[:, head.DISTANCES.start + 2], bias[head.DISTANCES.start + 2]
    layers["votes"] = head.Layer(weights, bias)
    votes.classes_ = ["flag", "猫"]
    votes.thresholds_ = {"flag": 0.0, "猫": 0.001}
    votes.rules_ = [votes.rules_[0], replace(votes.rules_[0], shift=2.0)]
    means, gains = rng.random((2, 2, DEPTH), np.float32)
    weights = rng.normal(size=(count_features(2), 3)).astype(np.float16)
    sizes = count_features(0)
    weights[-sizes:, 1] = 50 * (np.arange(sizes) - 13.5)  # the second class is over 40 px
    look = SecondLook(32, means, gains, weights, np.zeros(3, np.float32))
    changed(votes, layers=layers, bands=5, classes=2, outlines=False, look=look)
    pictures = (resized(two_flags, size) for size in [(200, 160), (400, 300)])
    found = compare(votes, *(np.dstack([picture, picture[..., :2]]) for picture in pictures))
    assert {*found[0].labels, *found[1].labels} == {"flag", "猫"}


def test_the_command_writes_a_valid_file_with_the_weights_once(votes, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    votes.save("votes.pw")
    assert main(["export", "votes.pw", "-o", "votes.onnx"]) == 0
    onnx.checker.check_model("votes.onnx", full_check=True)
    graph = onnx.load("votes.onnx").graph
    assert [output.name for output in graph.output] == ["boxes", "scores", "labels"]
    # The model file has them as float16.
    assert (tmp_path / "votes.onnx").stat().st_size < 2.1 * (tmp_path / "votes.pw").stat().st_size


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("votes.pw -o out.xml", "End the name in .onnx"),
        ("votes.pw -o out.bin", "must end in .onnx or"),
        ("votes.pw -o out.onnx --label flag", "holds all classes"),
        ("person -o out.onnx", "not dpm. Train with --method votes"),
        ("face -o out.onnx", "End the name in .xml"),
    ],
)
def test_refusals(votes, tmp_path, monkeypatch, capsys, line, message):
    monkeypatch.chdir(tmp_path)
    votes.save("votes.pw")
    assert main(["export", *line.split()]) == 2
    assert message in capsys.readouterr().err
    assert not list(tmp_path.glob("out.*"))


def test_stages_are_not_dropped_in_silence(votes, tmp_path):
    with pytest.raises(pw.PartwiseError, match="has rescore"):
        pw.export(votes.set_params(stages=("rescore",)), tmp_path / "model.onnx")
