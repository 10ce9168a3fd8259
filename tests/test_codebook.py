import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.cluster.hierarchy import fcluster, linkage
from scipy.spatial.distance import cdist, pdist
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import adjusted_rand_score

import partwise as pw
from partwise.learn.clustering import agglomerate
from partwise.learn.margin import fit_non_negative_svm
from partwise.learn.nearest import LinearMap, Neighbours
from partwise.learn.regression import fit_logistic

pytestmark = pytest.mark.kernels


@given(st.integers(0, 20), st.integers(1, 40), st.integers(1, 50))
def test_linear_map_and_neighbours(count, width, words):
    rng = np.random.default_rng(0)
    rows, centres = rng.random((count, width), np.float32), rng.random((words, width), np.float32)
    np.testing.assert_allclose(LinearMap(centres.T, 2)(rows), rows @ centres.T + 2, atol=1e-4)
    indices, distances = Neighbours(centres)(rows, 3)
    expected = cdist(rows, centres, "sqeuclidean")
    np.testing.assert_allclose(distances, np.sort(expected)[:, :3], atol=1e-4)
    np.testing.assert_allclose(np.take_along_axis(expected, indices, 1), distances, atol=1e-4)


@given(st.integers(0, 1000), st.floats(0.05, 3))
def test_agglomeration_equals_average_linkage(seed, limit):
    rows = np.random.default_rng(seed).random((120, 4), np.float32)
    rows[:10] = rows[10]
    expected = fcluster(linkage(pdist(rows, "sqeuclidean"), "average"), limit, "distance")
    assert adjusted_rand_score(agglomerate(rows, limit), expected) == 1


def test_agglomeration_takes_linear_memory(rng):
    rows = rng.random((8000, 4), np.float32)
    agglomerate(rows[:20], 0.1)
    tracemalloc.start()
    labels = agglomerate(rows, 0.1)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert 50 < labels.max() < 2000
    assert peak < 500 * len(rows)  # all distances would take 16,000 bytes a row


@pytest.mark.parametrize(("method", "size"), [("k-means", 12), ("agglomerative", 4)])
def test_words_keep_clusters_apart(method, size, rng):
    truth = rng.integers(4, size=400)
    descriptors = np.eye(4, 20)[truth] + rng.normal(0, 0.03, (400, 20))
    codebook = pw.Codebook.learn(descriptors, size, method=method, dimensions=8)
    words, chances = codebook.activate(descriptors)
    assert len(set(zip(words[:, 0], truth, strict=True))) == len(codebook) == size
    np.testing.assert_allclose(chances.sum(axis=1), 1, atol=1e-6)


def test_fewer_descriptors_than_words(rng):
    with pytest.warns(pw.PartwiseWarning, match="5 words, not 50"):
        assert len(pw.Codebook.learn(rng.random((5, 9)), 50)) == 5


def test_non_negative_svm_silences_misleading_columns(rng):
    positive = np.arange(300) < 100
    rows = rng.random((300, 3)) + np.outer(positive, [0.6, -0.6, 0])
    helpful, misleading, useless = fit_non_negative_svm(rows.astype(np.float32), positive, 1000)
    assert misleading == 0 <= useless < helpful / 3


def test_logistic_regression_agrees_with_scikit_learn(rng):
    rows = rng.normal(size=(3000, 3))
    positive = rows @ [2, -1, 0] + rng.logistic(size=3000) > 0.5
    rival = LogisticRegression(C=1e4).fit(rows, positive)
    np.testing.assert_allclose(
        fit_logistic(rows, positive), [*rival.coef_[0], *rival.intercept_], atol=0.02
    )
