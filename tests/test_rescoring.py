"""Rescoring and learned layout follow any proposer."""

import functools

import numpy as np
import pytest
from PIL import Image
from scenes import finds_exactly, quick, same, scene, scenes

import partwise as pw


@pytest.fixture(scope="module")
def rescored(training_set):
    return functools.cache(
        lambda method: quick(method).set_params(stages=("rescore",)).fit(training_set[:9])
    )


@pytest.mark.parametrize("method", ["hog", "cascade"])
def test_a_rescored_detector_finds_objects_and_is_saved(rescored, method, two_flags, tmp_path):
    model = rescored(method)
    assert finds_exactly(model.detect(two_flags.image), two_flags.boxes, 0.85)
    ranked = model.detect(two_flags.image, threshold=0)
    assert same(model.detect(two_flags.image), ranked[ranked.scores >= model.threshold_], 1e-9)
    model.save(tmp_path / "model.pw")
    loaded = pw.load(tmp_path / "model.pw")
    assert same(loaded.detect(two_flags.image, threshold=0), ranked)
    assert loaded.rules_ == model.rules_ != loaded.stages_[-1].proposer_rules
    assert len(model.detect(np.zeros((90, 90), np.uint8), threshold=0)) == 0


@pytest.mark.parametrize("method", ["hog", "cascade"])
def test_a_turned_object_is_rescored_upright(rescored, method):
    picture = Image.fromarray(scene(5, [[40, 50, 86, 108]], size=(200, 200)).image)
    found = rescored(method).detect(picture.rotate(90), angles=(0, 100))
    assert len(found) == 1
    assert found.angles[0] == pytest.approx(90, abs=6)
    assert finds_exactly(found, [[50, 114, 108, 160]], 0.75)


def test_a_rescored_cascade_refuses_to_count_neighbours(rescored, two_flags):
    with pytest.raises(pw.PartwiseError, match="Leave out min_neighbours"):
        rescored("cascade").detect(two_flags.image, min_neighbours=3)


def test_each_class_has_its_own_rescorer():
    model = pw.HOGDetector(stages=("rescore",)).fit(scenes(9, labels=("flag", "cross")))
    sample = scene(5, [[20, 30, 64, 86], [120, 60, 164, 116]], ["flag", "cross"])
    found = model.detect(sample.image)
    assert finds_exactly(found, sample.boxes)
    assert found.labels[np.argsort(found.boxes[:, 0])].tolist() == ["flag", "cross"]


@pytest.mark.parametrize("method", ["ism", "cascade"])
def test_a_layout_follows_any_detector(method, training_set, two_flags, tmp_path):
    model = pw.LearnedLayout(quick(method)).fit(training_set[:9])
    found = model.detect(two_flags.image)
    assert finds_exactly(found, two_flags.boxes)
    assert (found.masks is not None) == (method == "ism")
    model.save(tmp_path / "model.pw")
    assert same(pw.load(tmp_path / "model.pw").detect(two_flags.image), found)
