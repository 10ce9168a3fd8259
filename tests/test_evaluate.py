import numpy as np
import pytest
from scenes import scenes

import partwise as pw
from partwise.evaluate.curves import Curve
from partwise.evaluate.detection import deal_folds
from partwise.evaluate.matching import IGNORED, RIGHT, WRONG, match


def test_matching_counts_each_object_once_and_excuses_ignored_ones():
    truth = np.array([[0, 0, 10, 10], [50, 0, 90, 40]], float)
    found = np.array([[1, 0, 11, 10], [0, 0, 10, 10], [55, 5, 65, 15], [20, 0, 30, 10]], float)
    assert match(found, truth, np.array([False, True])).tolist() == [RIGHT, WRONG, IGNORED, WRONG]


def test_figures_of_a_worked_example():
    verdicts = np.array([RIGHT, IGNORED, WRONG, RIGHT, RIGHT, WRONG])
    curve = Curve.from_verdicts(np.array([0.9, 0.85, 0.8, 0.7, 0.6, 0.5]), verdicts, 4, 5)
    assert curve.precision == pytest.approx([1, 1 / 2, 2 / 3, 3 / 4, 3 / 5])
    assert curve.average_precision() == pytest.approx((1 + 3 / 4 + 3 / 4) / 4)
    assert curve.recall_at_equal_error() == 0.75
    assert curve.false_per_picture.tolist() == [0, 0.2, 0.2, 0.2, 0.4]
    assert curve.log_average_miss_rate() == pytest.approx((0.75**6 * 0.25**3) ** (1 / 9))
    assert curve.at(0.7) == pytest.approx((2 / 3, 1 / 2, 4 / 7))
    assert curve.best_f1() == (0.75, 0.6)


def test_no_threshold_parts_equal_scores():
    curve = Curve.from_verdicts(np.ones(2), np.array([RIGHT, WRONG]), 1, 1)
    assert curve.average_precision() == 0.5


def test_perfect_and_empty_results_on_a_crowded_picture():
    boxes = [[12 * k, 0, 12 * k + 10, 10] for k in range(150)]
    samples = [pw.Sample("unread.png", boxes, "cell")]
    perfect = pw.score_detections(
        samples, [pw.Detections(boxes, np.ones(150), ["cell"] * 150)]
    ).mean
    assert (perfect.ap, perfect.voc_ap, perfect.f1, perfect.equal_error_rate) == pytest.approx(
        (1, 1, 1, 0)
    )
    empty = pw.score_detections(samples, [pw.Detections()]).mean
    assert (empty.ap, empty.voc_ap, empty.f1, empty.log_average_miss_rate) == (0, 0, 0, 1)


def test_ignored_objects_neither_help_nor_harm():
    boxes = [[0, 0, 10, 10], [20, 0, 30, 10], [40, 0, 50, 10]]
    sample = pw.Sample("unread.png", boxes, ignore=[True, False, True])
    mean = pw.score_detections(
        [sample], [pw.Detections(boxes[:2], [0.9, 0.8], ["object"] * 2)]
    ).mean
    assert (mean.objects, mean.ap, mean.precision) == pytest.approx((1, 1, 1))


def test_folds_share_out_each_class_in_runs():
    samples = [pw.Sample("x", [[0, 0, 1, 1]], "a")] * 6 + [pw.Sample("x")] * 3
    assert deal_folds(samples, 3) == [0, 0, 1, 1, 2, 2, 0, 1, 2]


def test_cross_validation_never_scores_a_picture_that_it_trained_on():
    class Memoriser:
        threshold_ = 0.5

        def fit(self, dataset, jobs=None):
            self.seen = {id(sample.image): sample for sample in dataset}
            return self

        def detect_all(self, images, **_):
            for image in images:
                known = self.seen.get(id(image))
                yield pw.Detections(known.boxes, [1, 1], known.labels) if known else pw.Detections()

    samples = scenes(8)
    memoriser = Memoriser().fit(samples)
    memoriser.classes_ = ["flag"]
    assert pw.evaluate_detector(memoriser, samples).mean.ap50 == pytest.approx(1)
    evaluation = pw.cross_validate(memoriser, samples)
    assert (evaluation.pictures, evaluation.mean.ap50) == (8, 0)
