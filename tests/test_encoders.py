"""Dense SIFT, encoders, kernels and learners, each against its definition."""

from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scenes import background
from scipy import ndimage
from scipy.special import softmax
from sklearn.metrics import adjusted_rand_score
from sklearn.naive_bayes import BernoulliNB, MultinomialNB
from sklearn.svm import SVC

import partwise as pw
from partwise.features.gist import gist
from partwise.learn import classifiers
from partwise.learn.similarity import explicit_map

pytestmark = pytest.mark.kernels


@pytest.fixture
def pictures(rng):
    return [background(rng, (140, 130)) for _ in range(3)]


@given(st.integers(1, 9), st.integers(2, 7), st.integers(28, 50), st.booleans())
def test_dense_sift(step, size, width, root):
    image = 255 * np.random.default_rng(0).random((1, 37, width), np.float32)
    padded = np.pad(image[0], 1, mode="edge")
    gradient = padded[1:-1, 2:] - padded[1:-1, :-2] + 1j * (padded[2:, 1:-1] - padded[:-2, 1:-1])
    distance = np.abs((np.angle(gradient, deg=True)[..., None] / 45 - np.arange(8) + 4) % 8 - 4)
    planes = np.abs(gradient)[..., None] * np.maximum(1 - distance, 0)
    for axis in (0, 1):
        planes = ndimage.convolve1d(
            planes, size - np.abs(np.arange(1 - size, size)), axis, mode="constant"
        )
    features = pw.DenseSIFT(step=step, bin_size=size, root=root)(image)
    assert len(features.points) == ((37 - 4 * size) // step + 1) * ((width - 4 * size) // step + 1)
    cells = np.arange(4) - 1.5
    for (x, y), descriptor in zip(features.points[::7], features.descriptors[::7], strict=True):
        raw = planes[np.ix_((y + cells * size).astype(int), (x + cells * size).astype(int))]
        raw = (raw * np.exp(-(cells**2 + cells[:, None] ** 2) / 8)[..., None]).ravel()
        clipped = np.minimum(raw / np.linalg.norm(raw), 0.2)
        expected = clipped / clipped.sum() if root else clipped / np.linalg.norm(clipped)
        np.testing.assert_allclose(descriptor ** (1 + root), expected, atol=1e-4)


def test_flat_areas_are_zero_but_keep_their_colour():
    image = np.full((3, 40, 64), 100, np.float32)
    image[0, :, 32:] = 200
    points, _, descriptors, _ = pw.DenseSIFT(colour=True, scales=(1, 0.1))(image)
    left, right = descriptors[points[:, 0] < 12], descriptors[points[:, 0] > 52]
    assert np.abs(left).max() < 1e-3
    assert not right[:, :128].any()
    assert right[:, 128:].min() > 0.05


def test_edge_points_and_gist_tell_directions_apart():
    stripes = np.tile(128 + 100 * np.sin(np.arange(96, dtype=np.float32) / 2), (1, 96, 1))
    for image, words, direction in ((stripes, [0, 8], 0), (stripes.transpose(0, 2, 1), [4, 12], 4)):
        assert np.flatnonzero(pw.EdgePoints()(image).descriptors.any(axis=0)).tolist() == words
        assert gist(image).reshape(4, 8, 16).sum(axis=(0, 2)).argmax() == direction


def test_intersecting_two_pyramids_gives_the_papers_kernel(pictures):
    extractor = pw.DenseSIFT()
    encoder = pw.WordHistogram(extractor=extractor, words=10, levels=2).fit(pictures)
    shared = []
    for side in (1, 2, 4):
        counts = []
        for picture in pictures[:2]:
            points, _, descriptors, _ = extractor(pw.as_image(picture))
            cells = (points / picture.size * side).astype(int).T
            counts.append(
                Counter(zip(*cells, encoder.codebook_.nearest(descriptors)[0][:, 0], strict=True))
            )
        shared.append((counts[0] & counts[1]).total() / len(points))
    rows = encoder.transform(pictures)
    assert pw.histogram_kernel(rows, rows)[0, :2] == pytest.approx(
        [1, np.dot(shared, [0.25, 0.25, 0.5])], abs=1e-5
    )
    encoder.set_params(levels=0, weighting="counts")
    assert encoder.transform(pictures).sum(axis=1).tolist() == [len(points)] * 3
    assert encoder.set_params(weighting="presence").transform(pictures).max() == 1


def test_fisher_vector(pictures):
    extractor, image = pw.DenseSIFT(), pw.as_image(pictures[0])
    encoder = pw.FisherVector(extractor=extractor, words=3, grids=((2, 1),), by_word=False).fit(
        pictures
    )
    points, _, descriptors, _ = extractor(image)
    x = descriptors @ encoder.projection_ + encoder.shift_
    x[:, -2:] = points / [140, 130] - 0.5
    u = (x[:, None] - encoder.means_) / np.sqrt(encoder.variances_)
    q = softmax(
        np.log(encoder.priors_) - (u**2 + np.log(encoder.variances_)).sum(axis=2) / 2, axis=1
    )
    terms = (
        q[..., None] * np.dstack([u, (u**2 - 1) / np.sqrt(2)]) / np.sqrt(encoder.priors_)[:, None]
    )
    halves = np.array(
        [terms[(x[:, -1] >= 0) == lower].sum(axis=0).ravel() for lower in (False, True)]
    )
    vector = encoder._encode(image)
    np.testing.assert_allclose(
        vector * np.abs(vector),
        (halves / np.abs(halves).sum(axis=1, keepdims=True) / 2).ravel(),
        atol=1e-5,
    )


def test_vlad(pictures):
    extractor, image = pw.DenseSIFT(), pw.as_image(pictures[0])
    encoder = pw.VLAD(extractor=extractor, words=4).fit(pictures)
    gaps = (
        encoder.codebook_.project(extractor(image).descriptors)[:, None] - encoder.codebook_.words
    )
    nearest = (gaps**2).sum(axis=2).argmin(axis=1)
    sums = np.array([gaps[nearest == k, k].sum(axis=0) for k in range(4)])
    vector = encoder._encode(image)
    np.testing.assert_allclose(
        vector * np.abs(vector),
        (sums / np.abs(sums).sum(axis=1, keepdims=True) / 4).ravel(),
        atol=1e-4,
    )


@pytest.mark.parametrize("kind", ["intersection", "chi2"])
def test_histogram_kernels_and_their_explicit_maps(kind, rng):
    left, right = (
        rng.random((count, 200), np.float32) * (rng.random((count, 200)) < 0.7) for count in (5, 70)
    )
    a, b = left[:, None], right
    expected = (np.minimum(a, b) if kind == "intersection" else 2 * a * b / (a + b + 1e-30)).sum(
        axis=2
    )
    np.testing.assert_allclose(pw.histogram_kernel(left, right, kind), expected, rtol=1e-5)
    np.testing.assert_allclose(
        explicit_map(left, kind) @ explicit_map(right, kind).T, expected, rtol=0.1
    )


def test_pyramid_match_kernel(rng):
    sets = [rng.integers(0, 16, (count, 2)) for count in (9, 14, 1)]
    sets[0][0] = 0

    def plain(a, b):
        shared = [
            0,
            *(
                (Counter(map(tuple, a >> i)) & Counter(map(tuple, b >> i))).total()
                for i in range(5)
            ),
        ]
        return np.diff(shared) @ 0.5 ** np.arange(5) / np.sqrt(len(a) * len(b))

    np.testing.assert_allclose(
        pw.pyramid_match_kernel(sets, sets[:2], 1), [[plain(a, b) for b in sets[:2]] for a in sets]
    )


@pytest.fixture
def documents(rng):
    truth = np.arange(240) % 3
    return np.array(
        [rng.multinomial(40, chances) for chances in rng.dirichlet(np.ones(24), 3)[truth]]
    ), truth


@pytest.mark.parametrize(
    ("kind", "rival"), [("multinomial", MultinomialNB), ("bernoulli", BernoulliNB)]
)
def test_naive_bayes(kind, rival, documents):
    expected = rival().fit(*documents).predict_proba(documents[0])
    np.testing.assert_allclose(
        pw.NaiveBayes(kind=kind).fit(*documents).predict_proba(documents[0]), expected, atol=1e-4
    )


@pytest.mark.parametrize("limit", [4000, 10])
@pytest.mark.parametrize("kernel", ["linear", "intersection", "chi2"])
def test_svm_agrees_with_libsvm_by_pairs_and_by_explicit_maps(
    kernel, limit, documents, monkeypatch
):
    monkeypatch.setattr(classifiers, "KERNEL_LIMIT", limit)
    rows, truth = documents
    gram = rows @ rows.T if kernel == "linear" else pw.histogram_kernel(rows, rows, kernel)
    rival = SVC(kernel="precomputed", C=5 / gram.diagonal().mean()).fit(
        gram[:150, :150], truth[:150] == 1
    )
    model = pw.SVM(kernel=kernel, C=5).fit(rows[:150], truth[:150])
    expected = rival.decision_function(gram[150:, :150])
    np.testing.assert_allclose(
        model.decision_function(rows[150:])[:, 1] / 4, expected, atol=0.3 if limit > 10 else 0.5
    )
    assert len(model.support_) == (150 if limit > 10 and kernel != "linear" else 0)


@pytest.mark.parametrize("kind", ["plsa", "lda"])
def test_topics_find_categories_without_labels(kind, documents):
    rows, truth = documents
    assert (
        adjusted_rand_score(pw.TopicModel(kind=kind, topics=3).fit(rows).predict(rows), truth) > 0.9
    )
