import json
import shutil
import tracemalloc
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from scenes import scenes, write_coco
from scipy.optimize import linear_sum_assignment

import partwise as pw
from partwise.cli.main import main
from partwise.core.arrays import objects
from partwise.core.boxes import as_xywh
from partwise.core.digests import picture_digests
from partwise.core.soft_mask import SoftMask, as_rle
from partwise.evaluate.curves import Curve
from partwise.evaluate.folds import deal_folds, folds_of
from partwise.evaluate.matching import IGNORED, RIGHT, WRONG, rank


def test_matching_counts_each_object_once_and_excuses_ignored_ones():
    truth = np.array([[0, 0, 10, 10], [50, 0, 90, 40]], float)
    found = np.array([[1, 0, 11, 10], [0, 0, 10, 10], [55, 5, 65, 15], [20, 0, 30, 10]], float)
    sample = pw.Sample("photo.png", truth, ignore=[False, True])
    ranking = rank(pw.Detections(found, [4, 3, 2, 1], ["object"] * 4), sample)
    assert ranking.verdicts().tolist() == [RIGHT, WRONG, IGNORED, WRONG]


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
        def fit(self, dataset, jobs=None):
            self.thresholds_ = {"flag": 0.5}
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


def random_boxes(rng, count, side):
    corners = rng.integers(0, side - 20, (count, 2))
    return np.hstack([corners, corners + rng.integers(8, 18, (count, 2))]).astype(float)


def reference_precisions(samples, found, kind):
    def index(pictures, key, column):
        rows = [
            {"image_id": number, "category_id": 1, "bbox": box, "area": 1, key: value}
            | {"segmentation": as_rle(mask)}
            for number, picture in enumerate(pictures)
            for box, mask, value in zip(
                as_xywh(picture.boxes).tolist(),
                picture.masks,
                getattr(picture, column).tolist(),
                strict=True,
            )
        ]
        coco = COCO()
        coco.dataset = {
            "images": [{"id": k, "width": 60, "height": 60} for k in range(len(pictures))],
            "categories": [{"id": 1}],
            "annotations": [row | {"id": k} for k, row in enumerate(rows, 1)],
        }
        coco.createIndex()
        return coco

    judge = COCOeval(index(samples, "iscrowd", "ignore"), index(found, "score", "scores"), kind)
    judge.evaluate(), judge.accumulate()
    return judge.eval["precision"][:, :, 0, 0, -1].mean(axis=1)


def test_figures_of_boxes_and_masks_are_those_of_pycocotools(rng):
    def blobs(boxes):
        shape = np.ones((5, 5), np.float32)
        shape[0, 0] = 0
        return objects(SoftMask(shape, tuple(box), (60, 60)) for box in boxes)

    samples, found, total = [], [], 0
    for _ in range(6):
        truth = random_boxes(rng, 15, 60)
        boxes = np.repeat(truth, 4, axis=0) + rng.integers(-2, 3, (60, 4))
        masks = np.array([blob.mask() for blob in blobs(truth)])
        ignore = rng.random(15) < 0.2
        samples.append(pw.Sample("unread.png", truth, ignore=ignore, outlines=masks))
        scores = rng.random(60).round(1)  # with ties
        found.append(pw.Detections(boxes, scores, ["object"] * 60, figures=blobs(boxes)))
        best = found[-1].masks[np.argsort(-scores, kind="stable")[: (~ignore).sum()], None]
        ious = (best & masks[~ignore]).sum((2, 3)) / (best | masks[~ignore]).sum((2, 3))
        total += ious[linear_sum_assignment(ious, maximize=True)].sum()
    mean = pw.score_detections(samples, found).mean
    boxes, masks = (reference_precisions(samples, found, kind) for kind in ("bbox", "segm"))
    assert 0.05 < mean.ap < mean.ap50 < 0.95
    assert (mean.ap, mean.ap50, mean.ap75) == pytest.approx((boxes.mean(), boxes[0], boxes[5]))
    assert (mean.mask_ap, mean.mask_ap50) == pytest.approx((masks.mean(), masks[0]))
    assert mean.mask_iou == pytest.approx(total / mean.objects)


def test_a_crowd_is_scored_without_a_matrix_of_all_pairs():
    corners = 20 * np.indices((80, 80)).reshape(2, -1).T
    boxes = np.hstack([corners, corners + 10])
    every = np.vstack([boxes, boxes + 8])
    found = pw.Detections(every, np.linspace(1, 0, len(every)), ["object"] * len(every))
    tracemalloc.start()
    mean = pw.score_detections([pw.Sample("unread.png", boxes)], [found]).mean
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (mean.ap, mean.best_f1) == pytest.approx((1, 1))
    assert peak < len(boxes) * len(every)  # not even a byte a pair


def test_false_positives_of_a_class_without_objects_count(tmp_path):
    truth = pw.Sample(np.zeros((50, 50), np.uint8), [[0, 0, 10, 10]], "a")
    boxes = [[20, 20, 30, 30], [0, 0, 10, 10], [30, 0, 40, 10]]
    found = pw.Detections(boxes, [0.99, 0.9, 0.1], ["b", "a", "c"])
    result = pw.score_detections([truth], [found])
    mean = result.mean
    assert list(result.classes) == ["a", "b"]
    assert (mean.precision, mean.f1, mean.recall, mean.ap) == pytest.approx((0.5, 0.5, 1, 1))
    assert json.loads(json.dumps(result.as_dict(), allow_nan=False))["classes"]["b"]["ap"] is None
    pw.write_report(result, tmp_path / "report.html")
    assert "False positives: 1" in (tmp_path / "report.html").read_text()
    assert pw.score_detections([truth], [found], labels=["a"]).mean.precision == 1


def test_a_class_that_label_leaves_out_raises_no_false_positives(tmp_path, capsys):
    labels = ("flag", "cross")
    pw.HOGDetector().fit(scenes(10, labels=labels)).save(tmp_path / "model.pw")
    write_coco(tmp_path, scenes(4, 1, labels))
    paths = [str(tmp_path / name) for name in ("model.pw", "labels.json")]
    assert main(["evaluate", *paths, "--label", "flag", "--json"]) == 0
    assert list(json.loads(capsys.readouterr().out)["classes"]) == ["flag"]


def test_a_picture_keeps_its_digest_when_copied_loaded_or_saved_without_loss(tmp_path, rng):
    Image.fromarray(rng.integers(0, 256, (20, 30), np.uint8)).save(tmp_path / "a.jpg")
    picture = Image.open(shutil.copy(tmp_path / "a.jpg", tmp_path / "b.jpg"))
    picture.convert("RGB").save(tmp_path / "c.png")
    pixels = np.array(picture)
    assert len(set(picture_digests([*tmp_path.iterdir(), picture, pw.Sample(pixels)]))) == 1
    assert len(set(picture_digests([pixels, pixels.reshape(30, 20), pixels[::-1]]))) == 3


def test_a_classifier_is_not_scored_on_its_training_pictures(tmp_path, rng):
    samples = [pw.Sample(rng.random((48, 48)), [[0, 0, 48, 48]], label) for label in "ab" * 6]
    pw.ImageClassifier.named("gist").fit(samples[:8]).save(tmp_path / "model.pw")
    model = pw.load(tmp_path / "model.pw")
    with pytest.raises(pw.PartwiseError, match="trained on all"):
        pw.evaluate_classifier(model, samples[:8])
    with pytest.warns(pw.PartwiseWarning, match="8 of these 12"):
        assert pw.evaluate_classifier(model, samples).pictures == 4
    assert pw.evaluate_classifier(model, samples, include_training=True).pictures == 12


def test_compare_leaves_out_test_pictures_that_it_trains_on(training_set):
    with pytest.raises(pw.PartwiseError, match="trained on all"):
        pw.compare(training_set[:6], training_set[:3], methods=["hog"])
    with pytest.warns(pw.PartwiseWarning, match="2 of these 5"):
        (entry,) = pw.compare(training_set[:6], training_set[4:9], methods=["hog"])
    assert entry.evaluation.pictures == 3


def test_copies_of_a_picture_share_a_fold():
    samples = list(scenes(8))
    copies = [replace(sample, image=sample.image.copy()) for sample in samples[:2]]
    pairs = folds_of(samples + copies, 4)
    assert sum(len(held_out) for _, held_out in pairs) == 10
    assert not any(set(picture_digests(a)) & set(picture_digests(b)) for a, b in pairs)
