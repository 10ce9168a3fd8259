import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.svm import LinearSVC

from partwise.learn.regression import fit_ridge, fit_sigmoid
from partwise.learn.svm import fit_svm
from partwise.training.mining import ExampleCache, Negative, plan_rounds

pytestmark = pytest.mark.kernels


@pytest.fixture
def problem(rng):
    signs = rng.choice([-1.0, 1.0], 300)
    return (rng.normal(size=(300, 24)) + 0.3 * signs[:, None] + 2).astype(np.float32), signs


def test_svm_agrees_with_liblinear_from_any_start(problem, rng):
    rows, signs = problem
    costs, centre = rng.choice([0, 0.02, 0.05], 300), rows.mean(axis=0)
    rival = LinearSVC(loss="hinge", tol=1e-6, max_iter=100_000).fit(rows - centre, signs, costs)
    for alphas in (np.zeros(300), rng.random(300)):
        weights, bias = fit_svm(rows, signs, costs, alphas, centre, tolerance=1e-4)
        np.testing.assert_allclose(
            rows @ weights + bias, rival.decision_function(rows - centre), atol=0.02
        )


def test_ridge_agrees_with_scikit_learn(problem, rng):
    rows, targets = problem[0], rng.normal(size=(300, 4))
    weights, bias = fit_ridge(rows, targets, 2.0)
    rival = Ridge(alpha=2.0 * rows.var(axis=0).sum()).fit(rows, targets)
    np.testing.assert_allclose(rows @ weights.T + bias, rival.predict(rows), atol=1e-3)


def test_sigmoid_agrees_with_logistic_regression(rng):
    scores = rng.normal(size=5000)
    correct = rng.random(5000) < 1 / (1 + np.exp(-3 * scores + 1))
    rival = LogisticRegression(C=1e6).fit(scores[:, None], correct)
    assert fit_sigmoid(scores, correct) == pytest.approx(
        (rival.coef_[0, 0], rival.intercept_[0]), abs=0.02
    )


@pytest.mark.parametrize("scores", [[], [1.0], [-1.0, 1.0]])
def test_sigmoid_stays_finite_on_little_data(scores):
    slope, shift = fit_sigmoid(np.array(scores), np.array(scores) > 0)
    assert 1 < slope < 20
    assert abs(shift) < 3


def test_full_cache_gives_up_its_easiest_negatives_but_no_anchor(rng):
    cache = ExampleCache((8,), positives=1, negatives=3, cost=1)
    cache.add_positives(np.ones((1, 8), np.float32), 1, picture=0)
    cache.add_negative(Negative(np.zeros(8), -9, 0, np.zeros(4), "anchor"))
    cache.anchor()
    for score in (0.1, 0.5, -0.3, 0.3):
        cache.add_negative(Negative(rng.random(8), score, 0, np.zeros(4), score))
    assert [key for key in ("anchor", 0.1, 0.5, -0.3, 0.3) if key in cache.known] == [
        "anchor",
        0.5,
        0.3,
    ]


@pytest.mark.parametrize("pictures", [1, 5, 33, 1000])
def test_rounds_visit_every_picture(pictures, rng):
    rounds = plan_rounds(pictures, rng)
    assert set().union(*rounds) == set(range(pictures))
    assert all(len(set(batch)) == len(batch) > 0 for batch in rounds)
