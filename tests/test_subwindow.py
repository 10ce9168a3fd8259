"""Efficient subwindow search, objectness and layout."""

import itertools
import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from scenes import finds_exactly, same, scene, scenes

import partwise as pw
from partwise.cli.main import main
from partwise.core.boxes import iou
from partwise.imaging.octaves import Octaves
from partwise.methods.objectness import cues
from partwise.methods.subwindow.branch_and_bound import Limits, cell_edges
from partwise.methods.subwindow.word_grids import plan_tiles
from partwise.stages.layout.relations import RELATIONS, choose_greedily


@pytest.mark.kernels
@given(st.integers(1, 7), st.integers(1, 8), st.integers(1, 4), st.booleans(), st.integers(0, 999))
def test_branch_and_bound_equals_exhaustive_search(height, width, side, limited, seed):
    maps = (
        np.random.default_rng(seed).normal(-0.1, 1, (side, side, height, width)).astype(np.float32)
    )
    limits = Limits(3, 20, 0.5, 3) if limited else Limits()
    spans = [itertools.combinations(range(length + 1), 2) for length in (width, height)]
    scored = []
    for (x0, x1), (y0, y1) in itertools.product(*spans):
        w, h = x1 - x0, y1 - y0
        if limits[0] <= w * h <= limits[1] and limits[2] <= w / h <= limits[3]:
            x, y = cell_edges(np.array([x0, y0]), np.array([x1, y1]), side)
            cells = (
                maps[i, j, y[i] : y[i + 1], x[j] : x[j + 1]] for i, j in np.ndindex(side, side)
            )
            scored.append((sum(cell.sum(dtype=float) for cell in cells), [x0, y0, x1, y1]))
    expected = []
    for score, box in sorted(scored, reverse=True):
        earlier = np.array([better for _, better in expected], float).reshape(-1, 4)
        if score > -1 and not (iou(np.array([box], float), earlier) > 0.33).any():
            expected.append((score, box))
    boxes, scores = pw.best_boxes(maps, 4, floor=-1, max_iou=0.33, limits=limits)
    assert boxes.tolist() == [box for _, box in expected[:4]]
    np.testing.assert_allclose(scores, [score for score, _ in expected[:4]], atol=1e-9)


@pytest.mark.kernels
@given(
    st.integers(1, 140), st.integers(1, 9), st.sampled_from([-9, -0.3, 0, 0.3]), st.integers(0, 999)
)
def test_the_one_best_box_equals_exhaustive_search(height, width, mean, seed):
    scores = np.random.default_rng(seed).normal(mean, 1, (height, width)).astype(np.float32)
    scores[seed % 3 :: 3] = scores[:, :: 2 + seed % 50] = 0
    sums = np.pad(scores.cumsum(axis=0, dtype=float).cumsum(axis=1), ((1, 0), (1, 0)))
    (y0, y1), (x0, x1) = np.triu_indices(height + 1, 1), np.triu_indices(width + 1, 1)
    bands = sums[y1] - sums[y0]
    assert pw.best_boxes(scores)[1][0] == pytest.approx(
        (bands[:, x1] - bands[:, x0]).max(), abs=2e-3
    )


@pytest.mark.kernels
def test_the_searchs_score_equals_weights_times_the_boxs_vector(trained, two_flags):
    (searcher,), picture = trained("subwindow").searchers_, Octaves.of(two_flags.image)
    found = searcher.search(
        searcher.vocabulary.grid(picture, plan_tiles(picture, 50, 50, 0)[0]), -9
    )
    assert len(found.sums) > 3
    np.testing.assert_allclose(
        found.sums, found.vectors @ searcher.weights + searcher.bias, atol=1e-4
    )


def test_plain_counts_of_words_find_objects_too(training_set):
    model = pw.SubwindowDetector.published(words=100).fit(training_set[:8])
    assert pw.evaluate_detector(model, scenes(4, seed=1)).mean.ap50 > 0.8


@pytest.mark.kernels
def test_contrast_and_straddling_equal_their_definitions(rng):
    labels, boxes = rng.integers(11, size=(24, 30)), np.array([[1, 2, 6, 5], [0, 0, 4, 8]])
    counts, outer = cues._integral_histograms(labels, 11), np.array([[0, 1, 8, 7], [0, 0, 10, 8]])
    inside, both = (
        np.array(
            [
                np.bincount(labels[y0:y1, x0:x1].ravel(), minlength=11)
                for x0, y0, x1, y1 in 3 * group
            ]
        )
        for group in (boxes, outer)
    )
    out = np.empty(2)
    cues._straddle(counts, boxes, out)
    np.testing.assert_allclose(
        out, np.minimum(inside, np.bincount(labels.ravel()) - inside).sum(axis=1)
    )
    scales = 1 / np.column_stack([inside.sum(axis=1), (both - inside).sum(axis=1)])
    cues._contrast(counts, boxes, outer, scales, out)
    p, q = inside * scales[:, :1], (both - inside) * scales[:, 1:]
    np.testing.assert_allclose(out, ((p - q) ** 2 / (p + q)).sum(axis=1) / 2, rtol=1e-4)


def test_proposals_cover_objects_without_training(tmp_path, capsys):
    sample = scene(3, [[20, 30, 70, 86], [115, 60, 175, 136]], "cross")
    assert (iou(sample.boxes, pw.propose(sample.image, 10).boxes).max(axis=1) > 0.5).all()
    Image.fromarray(sample.image).save(tmp_path / "a.png")
    assert main(["propose", str(tmp_path / "a.png"), "gone.png", "--max-detections", "7"]) == 1
    scores = [row["score"] for row in json.loads(capsys.readouterr().out)]
    assert len(scores) == 7
    assert 0 < min(scores) <= max(scores) == scores[0] < 1


@pytest.mark.parametrize("shape", [(1, 1), (2, 900), (60, 60, 3)])
def test_flat_pictures_get_no_proposals(shape, rng):
    assert len(pw.propose(np.full(shape, 9, np.uint8))) == 0
    assert np.isfinite(pw.propose(rng.random(shape)).scores).all()


def test_objectness_can_be_learned_anew(training_set, two_flags):
    found = pw.Objectness.fit(training_set[:6]).propose(two_flags.image, 6)
    assert (iou(two_flags.boxes, found.boxes).max(axis=1) > 0.5).all()


@pytest.mark.kernels
def test_a_neighbour_helps_or_hides_by_its_class_and_place():
    boxes = np.array([[0.0, 10, 10, 20], [0, 0, 10, 10], [1, 10, 11, 20], [90, 0, 100, 10]])
    weights = np.zeros((2, 2, len(RELATIONS)))
    weights[1, 0, RELATIONS.index("above")], weights[0, 0, 0] = 3, -7
    gains, _ = choose_greedily(boxes, np.array([0, 1, 0, 1]), np.array([20.0, -1, 2, -1]), weights)
    np.testing.assert_allclose(gains, [20, 2, -5, -1], atol=1e-6)


def flags_with_and_without_a_cross(seed):
    """Two flags that look alike. Only the one above the cross is labelled."""
    rng = np.random.default_rng(seed)
    left, other_left = rng.permutation([15, 145]) + rng.integers(20, size=2)
    top = rng.integers(5, 25)
    boxes = [[x, y, x + 44, y + 56] for x, y in ((left, top), (left, top + 64), (other_left, top))]
    picture = scene(seed, boxes, ["flag", "cross", "flag"], size=(220, 160)).image
    return pw.Sample(picture, boxes[:2], ["flag", "cross"])


@pytest.mark.filterwarnings("ignore::partwise.PartwiseWarning")  # the unlabelled flags
def test_a_layout_learns_what_only_the_neighbours_tell():
    model = pw.LearnedLayout(pw.HOGDetector()).fit(map(flags_with_and_without_a_cross, range(24)))
    right = 0
    for sample in map(flags_with_and_without_a_cross, range(100, 140)):
        found = model.detect(sample.image, threshold=0)
        right += finds_exactly(found[found.labels == "flag"][:1], sample.boxes[:1])
    assert right >= 32  # of 40, where a guess between the two flags gets 20
    flag, cross = map(model.classes_.index, ("flag", "cross"))
    assert model.weights_[flag, cross, RELATIONS.index("above")] > 0.3


def test_a_learned_layout_replaces_suppression_and_is_saved(tmp_path):
    model = pw.LearnedLayout(pw.HOGDetector()).fit(scenes(9, labels=("flag", "cross")))
    sample = scene(5, [[20, 30, 64, 86], [120, 60, 164, 116]], ["flag", "cross"])
    assert finds_exactly(model.detect(sample.image), sample.boxes)
    model.save(tmp_path / "layout.pw")
    assert same(
        *(
            copy.detect(sample.image, threshold=0)
            for copy in (model, pw.load(tmp_path / "layout.pw"))
        )
    )
    assert len(pw.explain(model).axes) == 2
