import logging
import tracemalloc
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image
from scenes import background, finds_exactly, same, scene, scenes

import partwise as pw
from partwise.core.boxes import centres, iou, rotation, sizes
from partwise.scanners.templates import pyramid_store


def test_finds_unseen_objects_with_tight_boxes(model):
    mean = pw.evaluate_detector(model, scenes(10, seed=1)).mean
    assert mean.ap50 > 0.98
    assert mean.ap > 0.75
    assert mean.f1 > 0.95


@pytest.mark.parametrize(
    "detector",
    [pw.HOGDetector.published(), pw.HOGDetector(features="hog31", window=(48, 56), cell_size=4)],
)
def test_other_recipes(detector, training_set):
    assert pw.evaluate_detector(detector.fit(training_set), scenes(6, seed=1)).mean.ap50 > 0.9


def test_mirror_images_count_unless_the_object_is_handed(model, training_set):
    mirrored = scene(5, [[60, 40, 106, 98]], mirrored=True)
    assert finds_exactly(model.detect(mirrored.image), mirrored.boxes)
    handed = pw.HOGDetector(mirror=False).fit(training_set)
    assert len(handed.detect(mirrored.image)) == 0
    assert finds_exactly(handed.detect(mirrored.image[:, ::-1]), [[94, 40, 140, 98]])


def test_objects_facing_both_ways_are_sorted_into_sides(training_set):
    mixed = [
        pw.Sample(sample.image[:, ::-1], sample.boxes * [-1, 1, -1, 1] + [200, 0, 200, 0], "flag")
        if k % 2
        else sample
        for k, sample in enumerate(training_set)
    ]
    left, right = (template.weights.ravel() for template in pw.HOGDetector().fit(mixed).templates_)
    assert left @ right / (left @ left) < 0.5


def test_object_cut_by_the_border(model):
    sample = scene(5, [[166, 50, 210, 106]])
    assert finds_exactly(model.detect(sample.image), [[166, 50, 200, 106]])


def test_sizes_asked_for(model):
    sample = scene(5, [[20, 20, 42, 48], [60, 30, 104, 86], [140, 20, 272, 188]], size=(300, 220))
    assert finds_exactly(model.detect(sample.image, min_size=25)[:3], sample.boxes)
    assert finds_exactly(model.detect(sample.image, max_size=35)[:1], sample.boxes[:1])
    heights = sizes(model.detect(sample.image, min_size=50, max_size=70, threshold=0).boxes)[:, 1]
    assert 50 - 1e-6 <= heights.min() < heights.max() <= 70 + 1e-6


@pytest.mark.parametrize("angle", [-135, 37, 90])
def test_rotation_search_reports_the_angle(model, angle):
    upright = Image.fromarray(scene(5, [[60, 40, 108, 100]]).image)
    turned = upright.rotate(angle, Image.Resampling.BICUBIC, expand=True, fillcolor=(110, 110, 110))
    best = model.detect(turned, angles=(-180, 180))[0]
    middle = rotation(angle) @ [84 - 100, 70 - 80] + np.divide(turned.size, 2)
    assert abs(best.angles[0] - angle) < 5
    np.testing.assert_allclose(best.corners[0].mean(axis=0), middle, atol=4)
    np.testing.assert_allclose(best.corners[0, 0], middle + rotation(angle) @ [-24, -30], atol=7)
    heat = model.heat_map(turned, angles=(angle, angle))
    assert heat[tuple(middle[::-1].astype(int))] > 0.5


def test_heat_map_is_hot_at_the_objects_alone(model, two_flags):
    heat = model.heat_map(two_flags.image)
    assert heat.shape == (160, 200)
    hot = np.argwhere(heat > 0.5)[:, ::-1]
    distances = np.linalg.norm(hot[:, None] - centres(two_flags.boxes), axis=2)
    assert distances.min(axis=0).max() < 2
    assert distances.min(axis=1).max() < 25  # the smaller flag is 44 x 56


def test_a_crowd_of_more_than_a_hundred_is_counted_whole(model):
    boxes = [
        [70 * x + 9, 80 * y + 9, 70 * x + 53, 80 * y + 65] for x in range(12) for y in range(10)
    ]
    assert finds_exactly(model.detect(scene(5, boxes, size=(850, 810)).image), boxes)


@pytest.mark.parametrize("shape", [(1, 1), (3, 500, 3), (9, 9, 1), (300, 300, 3)])
def test_tiny_and_flat_pictures_hold_nothing(model, shape, rng):
    assert len(model.detect(np.full(shape, 128, np.uint8), threshold=0)) == 0
    assert len(model.detect(rng.integers(120, 136, shape, np.uint8), angles=(0, 20))) == 0
    assert np.isfinite(model.heat_map(np.zeros(shape))).all()


@pytest.mark.parametrize("convert", [lambda a: a / 255, lambda a: a.astype(np.uint16) * 16])
def test_pixel_range_does_not_matter(model, two_flags, convert):
    assert same(model.detect(convert(two_flags.image)), model.detect(two_flags.image), 1e-3)


def test_same_seed_same_model_whatever_the_jobs_and_memory(model, training_set, monkeypatch):
    monkeypatch.setattr(pyramid_store, "_KEPT_BYTES", 0)
    for jobs in (1, 3):
        again = pw.HOGDetector().fit(training_set, jobs=jobs)
        assert again.rules_ == model.rules_
        assert np.array_equal(again.templates_[0].weights, model.templates_[0].weights)
        assert np.array_equal(again.templates_[0].regression, model.templates_[0].regression)


@pytest.mark.parametrize(
    "extents", [((80, 80), (40, 120), (17, 51), (60, 20)), ((24, 8),), ((84, 7),)]
)
def test_windows_follow_the_boxes(extents):
    model = pw.HOGDetector().fit(scenes(16, labels=("cross",), extents=extents))
    assert pw.evaluate_detector(model, scenes(8, 1, ("cross",), extents)).mean.ap50 > 0.85


def test_skipped_objects_are_listed_and_do_little_harm():
    full = scenes(24)
    sloppy = [sample.keep(np.array([True, k % 3 > 0])) for k, sample in enumerate(full)]
    model = pw.HOGDetector().fit([replace(sample, name=str(k)) for k, sample in enumerate(sloppy)])
    assert len(model.suspects_) >= 3
    for suspect in model.suspects_:
        assert int(suspect.name) % 3 == 0
        assert iou(np.array([suspect.box]), full[int(suspect.name)].boxes[1:]) > 0.6
    assert pw.evaluate_detector(model, scenes(8, seed=1)).mean.f1 > 0.9


def test_ignored_objects_are_not_negatives():
    marked = [replace(sample, ignore=[False, True]) for sample in scenes(14)]
    model = pw.HOGDetector().fit(marked)
    assert not model.suspects_
    assert pw.evaluate_detector(model, scenes(6, seed=1)).mean.f1 > 0.9


def test_one_object_on_a_flat_background_with_no_room(caplog):
    image = np.zeros((44, 44), np.uint8)
    image[2:42, 16:28] = image[16:28, 2:42] = 255
    with caplog.at_level(logging.INFO, "partwise"):
        model = pw.HOGDetector().fit([pw.Sample(image, [[2, 2, 42, 42]])])
    assert "Mining stopped" in caplog.text
    assert finds_exactly(model.detect(np.pad(image, 40)), [[42, 42, 82, 82]])


def test_grey_examples_find_coloured_objects_despite_coloured_negatives(training_set, rng):
    grey = [replace(sample, image=sample.image.mean(axis=2)) for sample in training_set]
    model = pw.HOGDetector().fit(grey + [pw.Sample(background(rng)) for _ in range(8)])
    sample = scene(5, [[60, 40, 106, 98]])
    assert finds_exactly(model.detect(sample.image * [1, 0.4, 0.2]), sample.boxes)


def test_memory_is_bounded_for_tiny_objects_in_a_large_picture():
    boxes = [[x, y, x + 12, y + 12] for x in range(100, 2000, 300) for y in range(100, 1500, 400)]
    sample = scene(3, boxes, "cross", size=(2000, 1500))
    tracemalloc.start()
    model = pw.HOGDetector().fit([sample], jobs=2)
    training_peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.reset_peak()
    found = model.detect(sample.image, jobs=2)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert finds_exactly(found, boxes, 0.5)
    assert peak < 400e6  # the enlarged pyramid alone would take 480 MB
    assert training_peak < 700e6  # it keeps up to 500 MB of pyramids


class Contrasts:
    """An extractor of a user's own, with no mirror order."""

    cell_size = 4

    def __call__(self, image):
        rows, columns = image.shape[1] // 4, image.shape[2] // 4
        cells = image[:, : 4 * rows, : 4 * columns].mean(axis=0).reshape(rows, 4, columns, 4) / 100
        return np.dstack([cells.mean(axis=(1, 3)), cells.std(axis=(1, 3))])


def test_a_users_own_extractor(training_set, two_flags, tmp_path):
    model = pw.HOGDetector(features=Contrasts()).fit(training_set)
    assert finds_exactly(model.detect(two_flags.image), two_flags.boxes)
    model.save(tmp_path / "custom.pw")
    with pytest.raises(pw.PartwiseError, match="extractor Contrasts"):
        pw.load(tmp_path / "custom.pw")
    loaded = pw.load(tmp_path / "custom.pw", extractor=Contrasts())
    assert same(loaded.detect(two_flags.image), model.detect(two_flags.image))


@pytest.mark.parametrize(
    "options",
    [
        {"threshold": 2},
        {"min_size": -1},
        {"min_size": 9, "max_size": 8},
        {"scale_step": 1},
        {"angles": (9, 0)},
        {"jobs": 0},
    ],
)
def test_bad_options_are_named(model, two_flags, options):
    with pytest.raises(pw.PartwiseError, match=next(iter(options))):
        model.detect(two_flags.image, **options)
