"""Integral images, Haar-like features, the cascade's scan, boosting, and OpenCV's cascades."""

import re
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
import skimage
from hypothesis import given
from hypothesis import strategies as st
from numpy.lib.stride_tricks import sliding_window_view
from scipy.stats import rankdata

import partwise as pw
from partwise.methods.cascade.grouping import group_windows
from partwise.methods.schneiderman_kanade import schneiderman_kanade_detector as wavelets
from partwise.scanners.patches import haar
from partwise.scanners.patches.boosting import BINS, best_stump, boost_once
from partwise.scanners.patches.cascade import Cascade
from partwise.scanners.patches.lighting import correct_lighting
from partwise.scanners.patches.network import Network

cv2 = pytest.importorskip("cv2")
pytestmark = pytest.mark.kernels
STOCK = Path(cv2.data.haarcascades)
LBP = Path(skimage.data_dir) / "lbpcascade_frontalface_opencv.xml"


def feature_values(windows, rectangles, weights):
    sums = [
        [windows[..., y : y + h, x : x + w].sum(axis=(-2, -1)) for x, y, w, h in feature]
        for feature in rectangles
    ]
    inner = windows[..., 1:-1, 1:-1]
    norms = inner.std(axis=(-2, -1)) * inner.shape[-1] * inner.shape[-2]
    return np.einsum("fk,fk...->f...", weights, np.array(sums, float)) / norms


@given(st.integers(1, 12), st.integers(1, 12))
def test_integrals_equal_opencvs(height, width):
    plane = np.random.default_rng(width).integers(256, size=(height, width), dtype=np.uint8)
    out = np.zeros((height + 1, 3, width + 2), np.int32)
    haar.integrate(plane.astype(np.float32), 1, True, True, np.zeros((5, width + 2), np.int32), out)
    out = out[..., :-1]
    sums, _, tilted = cv2.integral3(plane)
    np.testing.assert_array_equal(out[:, 0], sums)
    np.testing.assert_array_equal(out[:, 2], tilted)
    assert out[-1, 1, -1] == np.sum((plane.astype(int) - 128) ** 2)


def test_binned_features_equal_their_sums(rng):
    windows, size = rng.integers(256, size=(128, 9, 14), dtype=np.uint8), (14, 9)
    features = haar.HaarFeatures.draw(60, size, haar.ALL_KINDS, rng).varied(60, size, rng)
    bins = np.empty((60, 128), np.uint8)
    lows, steps = haar.bin_features(
        haar.normalised_integrals(windows), features, size, bins, BINS
    ).T
    expected = (feature_values(windows, *features.rectangles()) - lows[:, None]) / steps[:, None]
    varying = steps > 1e-6
    assert np.abs(expected.clip(0, BINS - 1) - 0.5 - bins)[varying].max() < 0.51


@pytest.mark.parametrize("stride", [1, 2])
def test_the_scan_equals_walking_the_trees(stride, rng):
    plane, size = rng.integers(256, size=(30, 41)).astype(np.float32), (10, 8)
    rectangles, weights = haar.HaarFeatures.draw(5, size, haar.ALL_KINDS, rng).rectangles()
    leaves = rng.normal(size=(5, 2)).astype(np.float32)
    children = np.array([[0, 0], [1, 2], [0, 0], [0, 0], [0, 0]])
    ends = np.array([1, 4, 5]), np.array([2, 3])
    windows = sliding_window_view(plane, size[::-1])[::stride, ::stride]
    values = feature_values(windows, rectangles, weights)
    right = (values >= 1e-3).astype(int)
    first = leaves[0][right[0]] + np.where(right[1], leaves[3][right[3]], leaves[2][right[2]])
    second = first + leaves[4][right[4]]
    bars = np.array([np.median(first), np.percentile(second, 30)], np.float32) - np.float32(1e-4)
    cascade = Cascade(
        size,
        rectangles,
        weights,
        np.zeros(5, bool),
        np.full(5, 1e-3, np.float32),
        children,
        leaves,
        *ends,
        bars,
        cumulative=True,
    )
    passing = (first >= bars[0]) & (second >= bars[1])
    for variant in (cascade, cascade.independent()):
        places, sums = variant.scan(plane, (stride, stride), 1)
        np.testing.assert_array_equal(places[:, ::-1], stride * np.argwhere(passing))
        np.testing.assert_allclose(sums, second[passing], atol=1e-5)
    judged = cascade.judge(windows.reshape(-1, 8, 10))
    np.testing.assert_allclose(judged, np.where(passing, second, -np.inf).ravel(), atol=1e-5)


@pytest.mark.parametrize("discrete", [False, True])
def test_the_best_stump_is_the_best_of_all(discrete, rng):
    bins, weights = rng.integers(BINS, size=(7, 90), dtype=np.uint8), rng.random(90)
    positive = np.arange(90) < 40
    left = bins[:, None] < np.arange(1, BINS)[:, None]
    (a, b), (c, d) = (
        [side @ (weights * kind) for kind in (positive, ~positive)] for side in (left, ~left)
    )
    losses = np.minimum(a + d, b + c) if discrete else np.sqrt(a * b) + np.sqrt(c * d)
    loss, feature, cut = best_stump(bins, np.arange(7), np.arange(90), positive, weights, discrete)
    assert loss == pytest.approx(losses.min(), rel=1e-4) == losses[feature, cut - 1]


@pytest.mark.parametrize(("depth", "rate"), [(1, None), (2, 0.6)])
def test_boosting_selects_the_features_that_matter(depth, rate, rng):
    bins = rng.integers(BINS, size=(12, 600), dtype=np.uint8)
    inside = (bins[3] > 20) & (bins[8] < 40)
    bins, positive = np.ascontiguousarray(bins[:, np.argsort(~inside)]), np.sort(inside)[::-1]
    scores = np.zeros(600)
    trees = [
        boost_once(bins, [np.arange(12)], positive, scores, depth, rate, rng) for _ in range(20)
    ]
    assert {trees[0].features[0], *(tree.features[0] for tree in trees[1:4])} >= {3, 8}
    assert scores[positive].min() > scores[~positive].max()


def test_lighting_correction_ranks_what_a_plane_leaves(rng):
    windows = rng.integers(100, size=(4, 9, 12)) + np.arange(12) * 12
    design = np.column_stack([np.ones(108), *np.indices((9, 12)).reshape(2, -1)])
    flat = windows.reshape(4, -1)
    ranks = rankdata(flat - (design @ np.linalg.lstsq(design, flat.T)[0]).T, axis=1)
    expected = 3**0.5 * ((2 * ranks - 1) / 108 - 1)
    np.testing.assert_allclose(correct_lighting(windows.astype(np.uint8)), expected, atol=0.09)


def test_a_network_learns_exclusive_or_and_keeps_its_fields(rng):
    rows = rng.choice([-1, 1], (400, 3)).astype(np.float32)
    targets = (rows[:, :1] != rows[:, 1:2]).astype(np.float32)
    network = Network.random(np.repeat([[True], [True], [False]], 8, axis=1), 1, rng)
    network = network.trained(rows, targets, 800, rng)
    np.testing.assert_array_equal(network(rows) > 0, targets)
    assert not network.hidden[2].any()


def test_wavelet_tables_are_added_until_a_window_falls_behind(rng):
    windows, members = rng.integers(256, size=(20, 19, 30), dtype=np.uint8), wavelets.attributes()
    ratios = rng.normal(size=(sum(map(len, members)), 729)).astype(np.float32)
    patterns = (
        wavelets.quantised_wavelets(windows)[:, np.concatenate(members)] @ 3 ** np.arange(6)[::-1]
    )
    terms = ratios[np.arange(len(ratios)), patterns]
    expected = np.where(terms[:, : len(members[0])].sum(axis=1) < 0, -1e9, terms.sum(axis=1))
    tables = wavelets.WaveletTables(ratios, np.array([0, -1e6, -1e6], np.float32))
    np.testing.assert_allclose(tables(windows), expected, atol=1e-3)


@given(st.integers(0, 99), st.integers(1, 4))
def test_groups_equal_opencvs(seed, neighbours):
    rng = np.random.default_rng(seed)
    rows = rng.integers([0, 0, 20, 20], 70, (6, 4))[rng.integers(6, size=40)] + rng.integers(
        6, size=(40, 4)
    )
    boxes, counts, _ = group_windows(
        np.hstack([rows[:, :2], rows[:, :2] + rows[:, 2:]]) * 1.0, np.zeros(40), neighbours
    )
    theirs = zip(*cv2.groupRectangles(rows.tolist(), neighbours, 0.2), strict=True)
    assert sorted(
        (*box, count) for box, count in zip(boxes.tolist(), counts, strict=True)
    ) == sorted((x, y, x + w, y + h, count) for (x, y, w, h), count in theirs)


def cut_short(path, stages, folder):
    tree = ElementTree.ElementTree(
        ElementTree.fromstring(path.read_text().replace("featuhre", "feature"))
    )
    del tree.find("*/stages")[stages:]
    tree.write(folder / path.name, xml_declaration=True)
    return folder / path.name


@pytest.mark.parametrize(
    "path",
    [
        STOCK / "haarcascade_frontalface_default.xml",
        STOCK / "haarcascade_eye_tree_eyeglasses.xml",  # trees and tilted features
        STOCK / "haarcascade_license_plate_rus_16stages.xml",  # the old layout
        LBP,
    ],
    ids=lambda path: path.stem,
)
def test_opencvs_cascades_give_its_windows_also_after_export(path, tmp_path):
    photo, short = skimage.data.astronaut()[:200, 100:330], cut_short(path, 5, tmp_path)
    pw.export(pw.load(short), tmp_path / "again.xml")
    for neighbours, file in ((0, short), (3, short), (0, tmp_path / "again.xml")):
        theirs = cv2.CascadeClassifier(str(file)).detectMultiScale(
            photo[..., ::-1], 1.2, neighbours
        )
        theirs = {(x, y, x + w, y + h) for x, y, w, h in theirs}
        found = pw.load(short).detect(photo, scale_step=1.2, min_neighbours=neighbours)
        ours = set(map(tuple, found.boxes.tolist()))
        assert len(theirs & ours) >= 0.99 * len(theirs | ours) > (0 if neighbours else 50)


def test_a_stock_cascade_by_default_gives_opencvs_default_faces(tmp_path):
    path, photo = STOCK / "haarcascade_frontalface_alt2.xml", skimage.data.astronaut()
    theirs = cv2.CascadeClassifier(str(path)).detectMultiScale(photo[..., ::-1])
    pw.load(path).save(tmp_path / "saved.pw")
    for model in (pw.load(path), pw.load(tmp_path / "saved.pw")):
        found = model.detect(photo)
        assert sorted(found.boxes.tolist()) == sorted([x, y, x + w, y + h] for x, y, w, h in theirs)
        assert (found.labels[0], found.scores[0] > 0.7) == ("frontalface_alt2", True)
    assert len(model.detect(photo, threshold=0)) > len(found)


@pytest.mark.parametrize(
    ("pattern", "damage", "message"),
    [
        (r"(<rects>\s*<_>\s*)\d+", r"\g<1>23", "rectangle outside the 20x20 window"),
        (r"(<rects>\s*<_>\s*)\d+", r"\g<1>-1", "rectangle outside"),
        (r"</rects>", "</rects><tilted>1</tilted>", "rectangle outside"),
        (r"(<internalNodes>\s*0 1 )\d+", r"\g<1>99999", "feature 99999"),
        (r"(<internalNodes>\s*0) 1", r"\1 7", "child that is out of range"),
        (r"(<internalNodes>\s*)0", r"\1-9", "leaf 9"),
        (r"<width>20", "<width>4000", "3 to 250"),
        (r"<stageThreshold>[^<]*", "<stageThreshold>nan", "out of range"),
        (r"HAAR", "HOG", "not HAAR or LBP"),
        (r"</opencv_storage>", "", "not valid XML"),
    ],
)
def test_damaged_cascades_are_refused_with_the_reason(pattern, damage, message, tmp_path):
    text = (STOCK / "haarcascade_frontalface_alt2.xml").read_text()
    (tmp_path / "bad.xml").write_text(re.sub(pattern, damage, text, count=1))
    with pytest.raises(pw.PartwiseError, match=message):
        pw.load(tmp_path / "bad.xml")
