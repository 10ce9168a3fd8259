"""The voting core, back-projection and selection by description length."""

import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from partwise.methods.ism.description_length import savings_matrix, select_greedily
from partwise.search import voting
from partwise.stages.outline.back_projection import back_project
from partwise.stages.outline.snapping import Snapper

pytestmark = pytest.mark.kernels
seeds = st.integers(0, 1000)


def random_votes(seed):
    """Entries, voters, and every vote that they cast, as rows of (x, y, plane, weight)."""
    rng = np.random.default_rng(seed)
    entries = (
        rng.integers(5, size=300),
        rng.normal(0, 4, (300, 2)),
        rng.integers(-1, 3, 300),
        rng.random(300),
    )
    points = np.column_stack([rng.uniform(0, 20, 40), np.sort(rng.uniform(0, 15, 40))])
    voters = (
        rng.integers(6, size=40),
        points,
        rng.uniform(0.5, 2, 40),
        rng.integers(2, size=40),
        rng.random(40),
    )
    who, which = np.nonzero(voters[0][:, None] == entries[0])
    places = points[who] + voters[2][who, None] * entries[1][which]
    votes = np.column_stack(
        [places, voters[3][who] + entries[2][which], voters[4][who] * entries[3][which]]
    )
    return entries, voting.Voters.build(*voters), votes, who, which


@given(seeds)
def test_accumulator_is_the_histogram_of_the_votes(seed):
    (keys, *entries), voters, votes, _, _ = random_votes(seed)
    bins = voting.empty_accumulator(3, 15, 20)
    voting.cast(voting.VoteTable.build(keys, 6, *entries), voters, bins)
    edges = np.arange(4) - 0.5, np.arange(16), np.arange(21)
    expected = np.histogramdd(votes[:, [2, 1, 0]], edges, weights=votes[:, 3])[0]
    np.testing.assert_allclose(bins, np.pad(expected, ((0, 0), (1, 1), (1, 1))), atol=1e-4)


@given(seeds, st.floats(1, 30))
def test_who_voted_near_a_place(seed, radius):
    (keys, *entries), voters, votes, who, which = random_votes(seed)
    support = voting.VoteFinder(voting.SortedTable.build(keys, 6, *entries), voters).near(
        9, 7, 1.2, radius, 1.5
    )
    near = np.linalg.norm((votes[:, :3] - [9, 7, 1.2]) / [radius, radius, 1.5], axis=1) < 1
    order = np.lexsort((support.entries, support.voters))
    assert (support.voters[order].tolist(), support.entries[order].tolist()) == (
        who[near].tolist(),
        which[near].tolist(),
    )
    np.testing.assert_allclose(support.votes[order], votes[near], atol=1e-4)


def test_mean_shift_climbs_to_the_mode_with_a_radius_that_follows_the_scale(rng):
    votes = np.column_stack(
        [rng.normal([10, 20, 3], [1, 1, 0.3], (4000, 3)), np.ones(4000)]
    ).astype(np.float32)
    mode, shares = voting.mean_shift(votes, np.array([11.5, 19, 2]), 3, 1.5, 2)
    np.testing.assert_allclose(mode, [10, 20, 3], atol=0.1)
    radius = 3 * 2 ** (mode[2] - 2)
    expected = 1 - np.sum(((votes[:, :3] - mode) / [radius, radius, 1.5]) ** 2, axis=1)
    np.testing.assert_allclose(shares, expected.clip(0), atol=1e-4)


def test_back_projection_pastes_weighted_patches(rng):
    patches, weights = rng.integers(0, 256, (3, 8, 8), np.uint8), rng.random(3, np.float32)
    squares = np.array([[4.0, 6, 8], [14, 8, 16]])
    masses = back_project(
        squares, np.array([0, 0, 1]), np.array([2, 0, 1]), weights, patches, (16, 20)
    )
    for mass, shares in zip(masses, (patches / 255, 1 - patches / 255), strict=True):
        expected = np.zeros((16, 22))
        expected[2:10, :8] = weights[0] * shares[2] + weights[1] * shares[0]
        expected[:, 6:] += weights[2] * np.kron(shares[1], np.ones((2, 2)))
        np.testing.assert_allclose(mass, expected[:, :20], atol=1e-5)


def written_out(sparse):
    matrix = np.diag(sparse.diagonal)
    for row, entries in zip(matrix, sparse.interactions, strict=True):
        row[list(entries)] = list(entries.values())
    return matrix


def test_a_shared_pixel_is_paid_for_once():
    savings = [
        np.full((4, 4), 2, np.float32),
        np.ones((8, 8), np.float32) / 4,
        np.ones((2, 2), np.float32),
    ]
    frames = np.array([[0.0, 0, 8, 8], [4, 0, 12, 8], [20, 0, 22, 2]])
    assert written_out(savings_matrix(savings, frames)).tolist() == [
        [32, -4, 0],
        [-4, 16, 0],
        [0, 0, 4],
    ]


def test_greedy_selection_against_exhaustive_search():
    choices, shortfalls = np.array(list(itertools.product((0, 1), repeat=8))), []
    for seed in range(100):
        rng = np.random.default_rng(seed)
        corners = rng.uniform(0, 20, (8, 2))
        savings = [np.full((10, 10), density, np.float32) for density in rng.uniform(0.2, 1, 8)]
        sparse = savings_matrix(savings, np.hstack([corners, corners + 10]))
        matrix = written_out(sparse)
        assert (matrix[~np.eye(8, dtype=bool)] <= 0).all()
        chosen, gains = select_greedily(sparse, 25)
        assert gains.sum() == pytest.approx(matrix[np.ix_(chosen, chosen)].sum())
        assert chosen.tolist() == select_greedily(sparse)[0][: len(chosen)].tolist()
        best = np.max(np.einsum("mi,ij,mj->m", choices, matrix, choices) - 25 * choices.sum(axis=1))
        shortfalls.append(1 - np.sum(gains - 25) / best)
    assert np.mean(np.array(shortfalls) < 1e-9) > 0.7
    assert -1e-9 < min(shortfalls) <= max(shortfalls) < 0.15


def test_snapping_evidence_follows_colours_and_edges():
    image, truth = np.full((3, 32, 48), 40, np.float32), np.zeros((32, 48), bool)
    truth[8:24, 12:30] = True
    image[0, truth] = 200
    guess = np.roll(truth, 4, axis=1).astype(np.float32)
    evidence = Snapper(image).evidence(guess, guess, guess)
    assert np.array_equal(evidence[0] > 0, truth)
    assert np.mean((evidence[3] > 0) == truth) > 0.99
