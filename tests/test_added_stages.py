"""The outline and landmarks stages, after proposers that know nothing of them."""

from dataclasses import replace

import numpy as np
import pytest
from PIL import Image
from scenes import quick, scene, scenes

import partwise as pw
from partwise.core.boxes import rotation


def mask_iou(left, right):
    return (left & right).sum() / (left | right).sum()


def point_error(found, expected):
    return np.linalg.norm(found.parts[0] - expected, axis=1).mean()


@pytest.fixture(scope="module", params=["hog", "cascade"])
def staged(request):
    return quick(request.param, stages=("landmarks", "outline")).fit(scenes(8), jobs=1)


def test_stages_add_points_and_masks(staged):
    sample = scene(5, [[60, 40, 106, 98]])
    found = staged.detect(sample.image)
    assert staged.outlines
    assert mask_iou(found.masks[0], sample.masks[0]) > 0.85
    assert point_error(found, sample.points[0]) < 2


def test_the_mean_mask_lies_the_way_that_the_object_faces(staged):
    sample = scene(5, [[60, 40, 106, 98]], mirrored=True)
    best = staged.detect(sample.image, threshold=0.05)[0]
    assert mask_iou(best.masks[0], sample.masks[0]) > 0.85


def test_masks_are_learned_from_objects_that_face_both_ways():
    samples = [scene(seed, [[60, 40, 106, 98]], mirrored=seed % 2) for seed in range(4)]
    model = pw.HOGDetector(mirror=True, stages=("outline",)).fit(samples, jobs=1)
    mean = model.stages_[0].masks[0].mean > 0.5
    assert mask_iou(mean, mean[:, ::-1]) < 0.5


def test_stages_follow_a_region(staged):
    sample = scene(5, [[100, 60, 146, 118]])
    found = staged.detect(sample.image, region=(70, 30, 190, 150))
    assert mask_iou(found.masks[0], sample.masks[0]) > 0.85
    assert point_error(found, sample.points[0]) < 2


def test_stages_follow_turned_objects(staged):
    sample = scene(5, [[76, 50, 124, 110]])
    picture = Image.fromarray(sample.image).rotate(40, Image.Resampling.BICUBIC)
    mask = np.array(Image.fromarray(sample.masks[0]).rotate(40))
    points = (sample.points[0] - [99.5, 79.5]) @ rotation(40).T + [99.5, 79.5]
    found = staged.detect(picture, angles=(30, 50))
    assert mask_iou(found.masks[0], mask) > 0.8
    assert point_error(found, points) < 2.5


def test_a_picture_without_objects_gives_empty_columns(staged):
    found = staged.detect(np.full((100, 100, 3), 128, np.uint8))
    assert found.parts.shape == (0, 5, 2)
    assert len(found.masks) == 0


def test_stages_are_saved(staged, two_flags, tmp_path):
    staged.save(tmp_path / "staged.pw")
    before = staged.detect(two_flags.image)
    after = pw.load(tmp_path / "staged.pw").detect(two_flags.image)
    assert len(before) >= 2
    np.testing.assert_array_equal(after.masks, before.masks)
    np.testing.assert_array_equal(after.parts, before.parts)


@pytest.mark.parametrize(
    ("stage", "message"),
    [("outline", "No flag has a mask"), ("landmarks", "No flag has labelled points")],
)
def test_a_stage_names_the_labels_that_it_lacks(stage, message, monkeypatch):
    monkeypatch.setattr(pw.HOGDetector, "_fit", lambda *_: pytest.fail("training began"))
    boxes_alone = [
        replace(sample, outlines=None, points=None, point_names=None) for sample in scenes(2)
    ]
    with pytest.raises(pw.PartwiseError, match=message):
        pw.HOGDetector(stages=(stage,)).fit(boxes_alone, jobs=1)
