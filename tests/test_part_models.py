"""Deformable parts, pictorial structures and detection by components."""

import json
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image
from scenes import finds_exactly, scene, scenes, write_coco

import partwise as pw
from partwise.cli.main import main
from partwise.core.boxes import rotation, share_inside
from partwise.methods.components.assembly import terms
from partwise.stages.landmarks.shape import learn_springs, mirror_order


def mask_iou(left, right):
    return (left & right).sum() / (left | right).sum()


def test_dpm_places_parts_on_the_object_and_outlines_it(trained):
    for mirrored in (False, True):
        sample = scene(5, [[60, 40, 106, 98]], mirrored=mirrored)
        found = trained("dpm").detect(sample.image)
        assert finds_exactly(found, sample.boxes, 0.8)
        assert found.parts.shape == (1, 8, 4)
        assert share_inside(found.parts[0], sample.boxes).min() > 0.3
        assert mask_iou(found.masks[0], sample.masks[0]) > 0.75


def test_dpm_outlines_turned_objects(trained):
    sample = scene(5, [[60, 40, 108, 100]])
    picture, mask = (
        Image.fromarray(pixels).rotate(40, expand=True)
        for pixels in (sample.image, sample.masks[0])
    )
    best = trained("dpm").detect(picture, angles=(30, 50))[0]
    assert mask_iou(best.masks[0], np.array(mask)) > 0.7


def test_the_exact_search_finds_what_the_pruned_one_does(trained, two_flags, monkeypatch):
    pruned = trained("dpm").detect(two_flags.image)
    monkeypatch.setattr(trained("dpm"), "exact", True)
    exact = trained("dpm").detect(two_flags.image)
    assert finds_exactly(exact, pruned.boxes, 0.85)
    assert (exact.scores >= pruned.scores - 1e-6).all()


def test_published_dpm_without_masks(training_set):
    boxes_alone = [replace(sample, outlines=None) for sample in training_set]
    model = pw.DeformablePartModel.published().fit(boxes_alone)
    assert not model.outlines
    assert min(star.costs[:, ::2].min() for star in model.stars_) >= 0.00099
    assert pw.evaluate_detector(model, scenes(4, seed=1)).mean.ap50 > 0.9


def test_few_objects_get_few_parts():
    assert len(pw.DeformablePartModel().fit(scenes(2)).stars_[0].anchors) == 4


def test_points_follow_the_picture_and_not_the_box(trained):
    sample, loose = scene(5, [[60, 40, 106, 98]]), np.array([[63.0, 36, 108, 97]])
    errors = np.linalg.norm(
        trained("pictorial").locate(sample.image, loose) - sample.points, axis=2
    )
    assert errors.mean() < 1.5  # the shape stretched over the loose box is off by 4


def test_points_of_turned_objects(trained):
    sample = scene(5, [[76, 50, 124, 110]])
    picture = Image.fromarray(sample.image).rotate(40, Image.Resampling.BICUBIC)
    expected = (sample.points[0] - [99.5, 79.5]) @ rotation(40).T + [99.5, 79.5]
    found = trained("pictorial").detect(picture, angles=(30, 50))
    assert np.linalg.norm(found.parts[0] - expected, axis=1).mean() < 2


def test_the_tree_joins_points_that_move_together(rng):
    steps = rng.normal(size=(4000, 4, 2))
    chain = np.cumsum(steps, axis=1)[:, [2, 0, 3, 1]]
    parents, tethers, springs = learn_springs(3 * chain, tree=True)
    edges = {frozenset((k, up)) for k, up in enumerate(parents.tolist()) if up >= 0}
    assert edges == {frozenset(pair) for pair in ((1, 3), (3, 0), (0, 2))}
    energies = (tethers * (3 * chain) ** 2 + springs * (3 * (chain - chain[:, parents])) ** 2).sum(
        (1, 2)
    )
    assert np.corrcoef(energies, (steps**2).sum(axis=(1, 2)))[0, 1] > 0.99


def test_mirror_twins_come_from_names_or_a_symmetric_shape():
    face = np.array([[-2.0, 0], [0, 1], [2, 0.1]])
    assert mirror_order(["a", "b", "c"], face).tolist() == [2, 1, 0]
    assert mirror_order(["left_eye", "right_eye", "nose"], face).tolist() == [1, 0, 2]
    assert mirror_order(["a", "b", "c"], face + np.array([[0, 0], [0, 0], [0, 3]])) is None


def test_pictorial_structures_need_points(training_set):
    plain = [pw.Sample(sample.image, sample.boxes) for sample in training_set]
    with pytest.raises(pw.PartwiseError, match="No object has labelled points"):
        pw.PictorialStructure().fit(plain)


def test_coco_keypoints_and_imglab_landmarks_read_alike(tmp_path, two_flags):
    path = write_coco(tmp_path, [two_flags])
    document = json.loads(path.read_text())
    document["categories"][0]["keypoints"] = ["tip", "foot"]
    document["annotations"][0]["keypoints"] = [21, 31, 2, 0, 0, 0]
    document["annotations"][1]["keypoints"] = [116, 61, 1, 117.5, 135, 2]
    path.write_text(json.dumps(document))
    (tmp_path / "dlib.xml").write_text("""<dataset><images><image file='images/labels-0.png'>
        <box top='30' left='20' width='44' height='56'><label>flag</label>
          <part name='tip' x='21' y='31'/></box>
        <box top='60' left='115' width='60' height='76'><label>flag</label>
          <part name='foot' x='117.5' y='135'/><part name='tip' x='116' y='61'/></box>
        </image></images></dataset>""")
    for (sample,) in map(pw.read_dataset, (path, tmp_path / "dlib.xml")):
        assert (sample.point_names, sample.labels.tolist()) == (("tip", "foot"), ["flag"] * 2)
        np.testing.assert_array_equal(sample.boxes, two_flags.boxes)
        np.testing.assert_array_equal(
            sample.points, [[[21, 31], [np.nan] * 2], [[116, 61], [117.5, 135]]]
        )


def test_named_components_find_a_half_hidden_object(tmp_path, monkeypatch, training_set, capsys):
    monkeypatch.chdir(tmp_path)
    write_coco(tmp_path, training_set)
    parts = ["--part", "cloth=0,0,1,0.55", "--part", "pole=0,0.55,0.5,1"]
    assert main(["train", "labels.json", "-o", "flag.pw", *parts]) == 0
    assert pw.load("flag.pw").part_names_ == ["cloth", "pole"]
    sample = scene(5, [[20, 40, 66, 98], [120, 40, 166, 98]])
    sample.image[72:110, 110:170] = sample.image[120:158, 110:170]
    Image.fromarray(sample.image).save("photo.png")
    capsys.readouterr()
    assert main(["detect", "flag.pw", "photo.png", "--threshold", "0", "--draw", "out"]) == 0
    whole, hidden = json.loads(capsys.readouterr().out)[:2]
    np.testing.assert_allclose(hidden["bbox"], [120, 40, 46, 58], atol=6)
    assert hidden["parts"][1] is None
    np.testing.assert_allclose(whole["parts"], [[20, 40, 46, 32], [20, 72, 23, 26]], atol=7)


def test_parts_of_parts_are_learned_saved_and_drawn(training_set, two_flags, tmp_path):
    model = pw.DeformablePartModel(depth=3, parts=3, components=1).fit(training_set[:6])
    model.save(tmp_path / "deep.pw")
    loaded = pw.load(tmp_path / "deep.pw")
    assert loaded.stars_[0].subanchors.shape == (3, 2, 2)
    found = loaded.detect(two_flags.image)
    assert finds_exactly(found, two_flags.boxes, 0.7)
    np.testing.assert_array_equal(found.scores, model.detect(two_flags.image).scores)
    assert "flag: parts of the parts" in [axes.get_title() for axes in pw.explain(loaded).axes]


def test_the_published_components_weigh_products_of_scores(training_set, two_flags, tmp_path):
    regions = {"cloth": (0, 0, 1, 0.55), "pole": (0, 0.55, 0.5, 1)}
    pw.ComponentDetector.published(regions=regions).fit(training_set).save(tmp_path / "m.pw")
    model = pw.load(tmp_path / "m.pw")
    assert len(model.combiners_[0].weights) == 2 + 3 + 1
    assert finds_exactly(model.detect(two_flags.image)[:2], two_flags.boxes, 0.6)
    np.testing.assert_allclose(terms(np.array([[0, -0.5]]), "quadratic"), [[1, 0.5, 1, 0.5, 0.25]])
