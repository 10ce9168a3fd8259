"""Thresholds, mirroring and crowds, which every trained detector shares."""

import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scenes import scene, scenes

import partwise as pw
from partwise.core.boxes import around, iou
from partwise.core.overlaps import overlapping
from partwise.detect.scoring import ClassRule
from partwise.evaluate.curves import Curve
from partwise.training.calibration import Trial, calibrate_template, choose_cut, find_suspects
from partwise.training.mining import ExampleCache, Negative
from partwise.training.mirroring import decide_mirroring


def rings(side, seed, contrast=120, noise=5):
    y, x = np.mgrid[: 36 * side, : 36 * side] % 36 - 17.5
    picture = 100 + contrast * (abs(np.hypot(x, y) - 8) < 2.5)
    picture = picture + np.random.default_rng(seed).normal(0, noise, x.shape)
    corners = 36 * np.array(list(np.ndindex(side, side)))
    boxes = np.hstack([corners + 7, corners + 29])
    return pw.Sample(picture.clip(0, 255).astype(np.uint8), boxes, "ring")


def facing_both_ways(seed):
    left = scene(seed, [[20, 30 + seed, 66, 88 + seed]])
    right = scene(seed, [[120, 70 - seed, 166, 128 - seed]], mirrored=True)
    picture = np.hstack([left.image[:, :100], right.image[:, 100:]])
    return pw.Sample(picture, [*left.boxes, *right.boxes], ["left", "right"])


def test_a_lower_threshold_and_evaluation_reach_the_end_of_a_crowd():
    model = pw.HOGDetector().fit([rings(3, seed) for seed in range(6)])
    faint = rings(13, 99, contrast=60, noise=10)
    model.threshold_ = 1.0
    assert len(model.detect(faint.image, threshold=0)) >= 169
    assert pw.evaluate_detector(model, [faint]).mean.ap50 > 0.9
    assert len(model.detect(faint.image, threshold=0, max_detections=120)) == 120


def test_training_memory_follows_the_objects_and_not_their_square():
    def peak(side):
        tracemalloc.start()
        pw.HOGDetector().fit([rings(side, 0)], jobs=1)
        _, most = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        return most

    assert peak(24) < 4 * peak(12)


def test_classes_that_mirror_each_other_are_told_apart():
    model = pw.HOGDetector().fit(map(facing_both_ways, range(8)))
    assert pw.evaluate_detector(model, map(facing_both_ways, range(20, 25))).mean.precision > 0.9


def test_mirroring_stays_on_unless_the_labels_contradict_it():
    both = pw.Dataset(map(facing_both_ways, range(6)))
    assert not decide_mirroring(None, both)
    assert not decide_mirroring(None, both.only(["left"]))
    assert decide_mirroring(True, both)
    assert decide_mirroring(None, scenes(6, labels=("flag", "cross")))


@pytest.mark.parametrize("pictures", [1, 3])
def test_a_few_pictures_give_a_threshold_that_finds_the_objects(pictures):
    model = pw.HOGDetector().fit(scenes(pictures))
    figures = pw.evaluate_detector(model, scenes(8, seed=1)).mean
    assert figures.f1 > max(figures.best_f1 - 0.1, 0.8)


def test_each_class_has_its_threshold_which_is_saved(tmp_path):
    model = pw.HOGDetector().fit(scenes(6, labels=("flag", "cross")))
    picture = scene(5, [[20, 30, 64, 86], [120, 60, 164, 116]], ["flag", "cross"]).image
    model.thresholds_ = {"flag": 0.3, "cross": 1.0}
    model.save(tmp_path / "two.pw")
    assert pw.load(tmp_path / "two.pw").detect(picture).counts() == {"flag": 1}
    model.threshold_ = 0.3
    assert model.detect(picture).counts() == {"flag": 1, "cross": 1}


def test_many_objects_move_the_cut_to_where_f1_is_best(rng):
    scores = np.concatenate([rng.normal(-0.85, 0.01, 300), rng.normal(-0.92, 0.01, 3000)])
    curve = Curve.from_verdicts(scores, (np.arange(3300) < 300).astype(int), 300, 10)
    assert curve.at(choose_cut(curve, 0.2, -0.4))[2] > 0.97


def test_a_held_out_filter_owes_nothing_to_its_pictures(rng):
    def trial_filter(held_out_window):
        draws = np.random.default_rng(0)
        cache = ExampleCache((16,), 11, 20, 1.0)
        cache.add_positives(draws.normal(1, 1, (10, 16)).astype(np.float32), 1, 0)
        cache.add_positives(held_out_window, 1, 1)
        for key, window in enumerate(draws.normal(0, 1, (20, 16))):
            cache.add_negative(Negative(window, 0, 0, np.zeros(4), key))
        cache.solve()
        cache._alphas[:] = 0  # a warm start stops a little earlier, within the tolerance
        return cache.solve_without(np.array([False, True]))[0]

    first, second = rng.normal(0, 30, (2, 1, 16)).astype(np.float32)
    np.testing.assert_allclose(trial_filter(first), trial_filter(second), atol=1e-5)


@pytest.mark.parametrize(("alarms", "suspects"), [(3, 3), (30, 0)])
def test_a_flood_of_false_alarms_is_not_taken_for_missing_labels(alarms, suspects):
    right = np.arange(20 + alarms) < 20
    trial = Trial(np.zeros((len(right), 4)), np.where(right, 0.5, 1), right.astype(int), ~right, 20)
    assert find_suspects([trial])[0].sum() == suspects


@given(st.integers(0, 1000), st.integers(0, 400), st.integers(0, 400))
def test_sparse_overlaps_are_those_of_the_whole_table(seed, rows, columns):
    rng = np.random.default_rng(seed)
    left, right = (
        around(rng.uniform(0, 300, (count, 2)), rng.uniform(5, 60, (count, 2)))
        for count in (rows, columns)
    )
    pairs = overlapping(left, right, 0.2)
    expected = np.argwhere(iou(left, right) >= 0.2).tolist()
    assert [[row, column] for row, near, _ in pairs.by_left() for column in near] == expected


def test_a_cell_size_beside_an_extractor_is_not_dropped():
    with pytest.raises(pw.PartwiseError, match="cell_size is 6"):
        pw.HOGDetector(features=pw.HOG31(), cell_size=6).fit(scenes(2))


def test_a_template_is_never_cut_among_its_hard_negatives():
    """In a crowd, held-out objects score as low as the scan looks, and would pull the cut to -1."""
    boxes = np.array([[20 * k, 0, 20 * k + 10, 10] for k in range(600)], float)
    crowd = pw.Sample(np.zeros((1, 1)), boxes[:500])
    trial = Trial.judge(boxes, np.linspace(0, -1.3, 600), crowd, crowd.labels[0])
    rule, threshold = calibrate_template(ClassRule(), [trial])
    assert rule.raw_score(threshold) == pytest.approx(-0.85, abs=0.02)
