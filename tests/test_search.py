"""Pyramid, filter bank, scan and suppression."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from matplotlib.path import Path
from numpy.lib.stride_tricks import sliding_window_view
from scenes import background
from scipy import ndimage

import partwise as pw
from partwise.core import boxes as geometry
from partwise.detect.scan import scan
from partwise.features import pyramid as pyramid_module
from partwise.features.dense import FeatureSpace
from partwise.imaging.octaves import Octaves
from partwise.search.correlator import GridCorrelator, Plan
from partwise.search.filter_bank import FilterBank, Template
from partwise.search.fourier import Blocks
from partwise.search.suppression import assign_to_winners

pytestmark = pytest.mark.kernels


@pytest.fixture(params=[pw.ColourHOG(cell_size=6), pw.DalalTriggsHOG()])
def bank(request, rng):
    space, templates = FeatureSpace(request.param), []
    for rows, columns, overhang in ((5, 3, (2, 1)), (2, 6, (0, 3))):
        filters = rng.normal(size=(5, rows, columns, space.depth)).astype(np.float32) / 100
        box = np.array([0.5, 0, columns, rows])
        template = Template(0, filters[0], 0.3, box, overhang, 20, filters[1:], rng.random(4) / 10)
        templates += [template, template.mirrored(space)]
    return FilterBank(templates, space, 1.3)


@pytest.fixture
def picture(rng):
    return Octaves(pw.as_image(background(rng, (144, 120))))


@pytest.mark.parametrize("angle", [0, 30])
def test_scan_equals_weights_times_features(bank, picture, angle):
    pyramid = bank.pyramid(picture.turned_back(angle)[0])
    hits = scan(pyramid, bank, -10.0)
    windows = bank.windows(pyramid, hits.places)
    assert any(window[..., bank.space.channels].any() for window in windows)
    for index, window in enumerate(windows):
        template = bank.templates[hits.sources[index]]
        assert hits.scores[index] == pytest.approx(
            np.sum(template.weights * window) + 0.3, abs=1e-5
        )
        offsets = np.sum(template.regression * window, axis=(1, 2, 3)) + template.regression_bias
        np.testing.assert_allclose(
            geometry.offsets_between(hits.windows[index], hits.boxes[index]), offsets, atol=1e-5
        )


def test_scan_finds_every_local_maximum(bank, picture):
    pyramid = bank.pyramid(picture)
    index = next(k for k, tile in enumerate(pyramid.tiles) if tile.scale == 1)
    hits, template = scan(pyramid, bank, -10.0), bank.templates[0]
    grid = bank.space.describe(picture.resize(1, 120, 144))
    padded = np.tile(bank.space.padding, (len(grid) + 4, grid.shape[1] + 2, 1))
    padded[2:-2, 1:-1] = grid
    scores = (
        np.einsum("yxdij,ijd->yx", sliding_window_view(padded, (5, 3), (0, 1)), template.weights)
        + 0.3
    )
    peaks = scores[scores == ndimage.maximum_filter(scores, 3, mode="nearest")]
    first = hits[(hits.places[:, 0] == index) & (hits.sources == 0)]
    np.testing.assert_allclose(first.scores, np.sort(peaks)[::-1], atol=1e-5)


def test_mirrored_template_scores_the_mirrored_picture(bank, picture):
    image = picture.resize(1, 120, 144)
    plain, flipped = (
        bank.correlator.inside(bank.space.describe(planes)) for planes in (image, image[..., ::-1])
    )
    np.testing.assert_allclose(flipped[1], plain[0][:, ::-1], atol=1e-4)


def test_tiles_give_the_hits_of_one_piece(bank, picture, monkeypatch):
    whole = scan(bank.pyramid(picture), bank, -10.0)
    monkeypatch.setattr(pyramid_module, "TILE", 7)
    bank._tiles.clear()
    pyramid = bank.pyramid(picture)
    tiled = scan(pyramid, bank, -10.0, jobs=2)
    assert len(pyramid.tiles) > 30
    np.testing.assert_allclose(tiled.scores, whole.scores, atol=1e-5)
    np.testing.assert_allclose(
        np.sort(tiled.windows, axis=0), np.sort(whole.windows, axis=0), atol=1e-6
    )


def test_training_windows_are_the_scans_windows(bank, picture):
    space = bank.space
    grid = space.describe(picture.resize(1, 120, 144))
    matrix = space.cell * np.array([[[1, 0, 4 + space.trim / 2], [0, 1, 3 + space.trim / 2]]])
    np.testing.assert_allclose(
        space.cut_windows(picture, matrix, 5, 3)[0], grid[3:8, 4:7], atol=1e-4
    )


def test_pyramid_follows_the_sizes_asked_for(bank, picture):
    narrow = FilterBank(bank.templates, bank.space, 1.1, min_size=50, max_size=70)
    heights = geometry.sizes(scan(narrow.pyramid(picture), narrow, -10.0).windows)[:, 1]
    assert 50 / 1.1 < heights.min() < 55
    assert 65 < heights.max() < 70 * 1.1


@given(st.integers(0, 10_000), st.floats(0.05, 0.9), st.floats(0.3, 1))
def test_suppression_equals_the_plain_greedy_loop(seed, iou, cover):
    rng = np.random.default_rng(seed)
    boxes = geometry.around(rng.uniform(0, 60, (40, 2)), rng.uniform(5, 40, (40, 2)))
    scores, labels = rng.random(40), rng.choice(["a", "b"], 40)
    inside = geometry.share_inside(boxes, boxes)
    clash = (geometry.iou(boxes, boxes) > iou) | (np.maximum(inside, inside.T) > cover + 1e-9)
    kept = []
    for index in np.argsort(-scores):
        if not any(clash[index, other] and labels[index] == labels[other] for other in kept):
            kept.append(index)
    assert pw.suppress(boxes, scores, iou=iou, cover=cover, labels=labels).tolist() == kept


@given(st.floats(-180, 180), st.floats(-180, 180))
def test_overlap_of_turned_boxes(first, second):
    boxes = np.array([[10.0, 20, 70, 45], [20, 18, 66, 52]])
    middles, angles = geometry.centres(boxes)[:, None], np.array([first, second])
    outlines = middles + np.einsum(
        "nij,nkj->nki", geometry.rotation(angles), geometry.corners(boxes) - middles
    )
    points = np.mgrid[0:80:0.3, -5:75:0.3].reshape(2, -1).T
    a, b = (Path(outline).contains_points(points) for outline in outlines)
    _, overlaps = assign_to_winners(boxes, 0.01, 1, angles=angles)
    assert overlaps[1] == pytest.approx((a & b).sum() / (a | b).sum(), abs=0.04)


def test_a_lone_hit_stays_and_a_chain_does_not_collapse():
    chain = [[3 * k, 0, 3 * k + 10, 10] for k in range(20)]
    kept = pw.suppress([*chain, [500, 500, 510, 510]], np.linspace(1, 0.1, 21))
    assert kept.tolist() == [*range(0, 20, 2), 20]
    assert pw.suppress([], []).tolist() == []


@pytest.mark.kernels
@pytest.mark.parametrize(("count", "depth"), [(3, 16), (11, 40)])
def test_the_fourier_transform_scores_as_products_do(rng, count, depth):
    filters = [rng.normal(size=(*rng.integers(1, 15, 2), depth)).astype("f4") for _ in range(count)]
    grid = rng.random((61, 77, depth), np.float32)
    correlator = GridCorrelator(filters, rng.normal(size=count), [None] * count)
    ranges = np.array([(2, 62 - len(weights), 1, 78 - weights.shape[1]) for weights in filters])
    ranges[1] = 0
    by_products = correlator.correlate(grid, Plan(ranges, None))
    by_blocks = correlator.correlate(grid, Plan(ranges, Blocks(ranges, correlator.shapes)))
    assert np.isfinite(by_products).any()
    np.testing.assert_allclose(by_blocks, by_products, atol=5e-4)


def test_only_much_work_goes_through_the_fourier_transform(rng):
    correlator = GridCorrelator([rng.random((9, 9, 32), np.float32)] * 8, [0] * 8, [None] * 8)
    assert correlator.plan([(0, 80, 0, 80)] * 8).blocks
    assert not correlator.plan([(0, 4, 0, 4)] * 8).blocks
