"""The distance transform, trees of springs, and the scan with stars."""

import itertools
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scenes import background

import partwise as pw
from partwise.detect.scan import scan
from partwise.features import pyramid as pyramid_module
from partwise.features.dense import FeatureSpace
from partwise.imaging.octaves import Octaves
from partwise.methods.dpm.star_bank import StarBank
from partwise.methods.dpm.stars import Star, vector_length
from partwise.search.filter_bank import Template
from partwise.stages.landmarks.structure import best_placement

pytestmark = pytest.mark.kernels


def price(costs, dx, dy):
    return costs[..., 0] * dx**2 + costs[..., 1] * dx + costs[..., 2] * dy**2 + costs[..., 3] * dy


def random_costs(rng, parts):
    return (rng.random((parts, 4)) - [0, 0.5, 0, 0.5]).astype(np.float32)


@given(
    st.tuples(st.integers(1, 9), st.integers(1, 9), st.integers(1, 11)),
    st.sampled_from([None, 0, 1, 3]),
    st.booleans(),
    st.integers(0, 99),
)
def test_distance_transform_equals_brute_force(shape, reach, holes, seed):
    rng = np.random.default_rng(seed)
    scores, costs = rng.normal(0, 2, shape), random_costs(rng, shape[2])
    scores[holes & (rng.random(shape) < 0.3)] = -np.inf
    best, moves = pw.distance_transform(scores, costs, reach)
    y, x, part = np.indices(shape)
    for row, column in np.ndindex(shape[:2]):
        near = np.maximum(abs(x - column), abs(y - row)) <= (99 if reach is None else reach)
        totals = np.where(near, scores - price(costs, x - column, y - row), -np.inf)
        np.testing.assert_allclose(best[row, column], totals.max(axis=(0, 1)), atol=1e-4)
    dx, dy = moves[..., 0], moves[..., 1]
    np.testing.assert_allclose(scores[y + dy, x + dx, part] - price(costs, dx, dy), best, atol=1e-4)


@pytest.mark.parametrize("parents", [[-1, 0, 0, 0], [1, 2, -1, 2], [3, -1, -1, 2], [-1, 0, 1, 2]])
def test_the_placement_on_a_tree_is_the_best_of_all(parents, rng):
    scores, costs = rng.normal(size=(2, 3, 4)).astype(np.float32), random_costs(rng, 4)

    def total(places):
        return sum(
            scores[y, x, k] - (up >= 0) * price(costs[k], x - places[up][0], y - places[up][1])
            for k, ((x, y), up) in enumerate(zip(places, parents, strict=True))
        )

    best = max(map(total, itertools.product(list(np.ndindex(3, 2)), repeat=4)))
    assert total(best_placement(scores, np.array(parents), costs)) == pytest.approx(best)


@pytest.fixture(
    params=[(pw.ColourHOG(), 0), (pw.DalalTriggsHOG(cell_size=6), 0), (pw.HOG31(), 2)],
    ids=["colour", "blocks", "depth 3"],
)
def bank(request, rng):
    extractor, subparts = request.param
    space, stars = FeatureSpace(extractor), []
    for shape, parts, size, reach in (((5, 4), 3, 3, 2), ((3, 6), 2, 4, 1)):
        weights = rng.normal(size=(*shape, space.depth)).astype(np.float32) / 100
        root = Template(0, weights, 0.0, np.array([0.5, 0, shape[1], shape[0]]), (1, 2), 30)
        length = vector_length(root, parts, size, subparts)
        filters = rng.normal(size=(5, length)).astype(np.float32) / 100
        anchors = rng.integers(2 * np.array(shape[::-1]) - size + 1, size=(parts, 2))
        star = Star(root, -9.0, anchors, size, reach, filters[0], 0.3, filters[1:])
        if subparts:
            star = replace(star, subanchors=rng.integers(2 * size - 3, size=(parts, subparts, 2)))
        star.split(star.weights).moves[:] = random_costs(rng, parts) / 50
        star.split(star.weights).submoves[:] = random_costs(rng, parts * subparts) / 50
        stars += [star, star.mirrored(space)]
    return StarBank(stars, (space, space.finer()), 1.4)


@pytest.fixture
def picture(rng):
    return Octaves(pw.as_image(background(rng, (144, 120))))


@pytest.mark.parametrize("angle", [0, 30])
def test_pruned_scores_equal_the_exact_ones_and_weights_times_features(bank, picture, angle):
    pyramid = bank.pyramid(picture.turned_back(angle)[0])
    hits = scan(pyramid, bank, -10.0)
    exact = [bank.score_maps(pyramid, index) for index in range(len(pyramid.tiles))]
    assert len(hits) > 50
    for (tile, number, row, column), score, vector in zip(
        hits.places, hits.scores, bank.windows(pyramid, hits.places), strict=True
    ):
        assert score == pytest.approx(exact[tile][number, row, column], abs=1e-4)
        assert score == pytest.approx(bank.stars[number].weights @ vector + 0.3, abs=1e-4)
        twin = bank.stars[number ^ 1]
        assert score == pytest.approx(twin.weights @ bank.flip(number, vector) + 0.3, abs=1e-4)


def test_parts_rest_at_their_anchors_when_moving_is_dear(bank, picture):
    star = replace(bank.stars[0], weights=bank.stars[0].weights.copy())
    star.split(star.weights).moves[:] = [99, 0, 99, 0]
    stiff = StarBank([star], (bank.space, bank.fine_space), 1.4)
    hits = scan(stiff.pyramid(picture), stiff, -10.0)
    cell = (hits.windows[:, 3] - hits.windows[:, 1])[:, None, None] / 5
    corners = (hits.parts[..., :2] - hits.windows[:, None, :2]) / cell + [0.5, 0]
    np.testing.assert_allclose(corners, np.broadcast_to(star.anchors / 2, corners.shape), atol=1e-4)


@pytest.mark.parametrize("exact", [False, True])
def test_tiles_change_nothing(bank, picture, monkeypatch, exact):
    bank.exact = exact
    whole = scan(bank.pyramid(picture), bank, 0.3)
    monkeypatch.setattr(pyramid_module, "TILE", 7)
    bank._tiles.clear()
    tiled = scan(bank.pyramid(picture), bank, 0.3)
    assert len(whole) > 10
    np.testing.assert_allclose(tiled.scores, whole.scores, atol=1e-4)
