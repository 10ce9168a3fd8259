import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from scipy import ndimage
from scipy.spatial.distance import cdist
from skimage import data

import partwise as pw
from partwise.core.boxes import rotation
from partwise.features import interest_points
from partwise.features.catalogue import (
    SAMPLERS,
    describe_extractor,
    local_extractor,
    restore_extractor,
)
from partwise.features.descriptors import describe_patches
from partwise.features.edges import find_edges
from partwise.imaging.filters import blur, box_sums, integral_image
from partwise.imaging.scale_space import ScaleSpace

pytestmark = pytest.mark.kernels
PHOTOGRAPH = Image.fromarray(data.camera()[64:384, 128:448])


@given(st.integers(1, 40), st.integers(1, 90), st.floats(0.5, 7))
def test_blur(height, width, sigma):
    plane = np.random.default_rng(0).random((height, width), np.float32)
    expected = ndimage.gaussian_filter(plane, sigma, mode="nearest", radius=int(np.ceil(3 * sigma)))
    np.testing.assert_allclose(blur(plane, sigma), expected, atol=1e-5)


def test_box_sums(rng):
    plane = rng.random((9, 12))
    expected = np.lib.stride_tricks.sliding_window_view(plane, (3, 5)).sum(axis=(2, 3))
    np.testing.assert_allclose(box_sums(integral_image(plane), 3, 5), expected)


def test_extrema_of_differences(rng):
    levels = ndimage.gaussian_filter(rng.normal(size=(6, 40, 45)), (0, 1, 1)).astype(np.float32)
    found = np.empty(1000, np.int64)
    found = found[: interest_points._find_extrema(levels, 0.3, found)]
    dog = np.diff(levels, axis=0)
    extreme = (dog == ndimage.maximum_filter(dog, 3)) | (dog == ndimage.minimum_filter(dog, 3))
    expected = np.zeros_like(extreme)
    expected[1:-1, 5:-5, 5:-5] = (extreme & (np.abs(dog) > 0.3))[1:-1, 5:-5, 5:-5]
    assert sorted(found) == np.flatnonzero(expected).tolist() != []


@pytest.mark.parametrize("enlarge", [False, True])
@pytest.mark.parametrize("sampler", [pw.DoG(), pw.HessianLaplace()])
def test_a_blob_is_found_at_its_place_and_scale(sampler, enlarge):
    y, x = np.mgrid[:100, :120] + 0.5
    image = 200 * np.exp(-((x - 61.3) ** 2 + (y - 40.8) ** 2) / (2 * 6**2))
    keypoints = sampler(ScaleSpace(pw.as_image(image), enlarge))
    assert len(keypoints) == 1
    np.testing.assert_allclose(keypoints[0], [61.3, 40.8, 6 / 2 ** (1 / 6)], atol=0.35)


def test_harris_finds_the_corners_of_a_square():
    keypoints = pw.Harris()(ScaleSpace(pw.as_image(np.pad(np.ones((30, 30)), 20))))
    assert len(keypoints) == 4
    assert cdist([[20, 20], [20, 50], [50, 20], [50, 50]], keypoints[:, :2]).min(axis=1).max() < 4


def test_sift_descriptor(rng):
    patches = rng.random((3, 18, 18), np.float32)
    gradient = (
        patches[:, 1:-1, 2:]
        - patches[:, 1:-1, :-2]
        + 1j * (patches[:, 2:, 1:-1] - patches[:, :-2, 1:-1])
    )
    distance = np.abs((np.angle(gradient, deg=True)[..., None] / 45 - np.arange(8) + 4) % 8 - 4)
    places = np.arange(16)[:, None] - 7.5
    weights = np.maximum(1 - np.abs(places / 4 - (np.arange(4) - 1.5)), 0) * np.exp(
        -(places**2) / 128
    )
    votes = np.abs(gradient)[..., None] * np.maximum(1 - distance, 0)
    raw = np.einsum("nyxo,yr,xc->nrco", votes, weights, weights).reshape(3, 128)
    clipped = np.minimum(raw / np.linalg.norm(raw, axis=1, keepdims=True), 0.2)
    np.testing.assert_allclose(
        describe_patches(patches),
        clipped / np.linalg.norm(clipped, axis=1, keepdims=True),
        atol=1e-4,
    )


def under_warp(extract, angle, scale):
    """The shares of points that come back at their place and size, and whose descriptors match."""
    turned = PHOTOGRAPH.rotate(angle, Image.Resampling.BICUBIC)
    warped = turned.resize((round(320 * scale),) * 2, Image.Resampling.LANCZOS)
    (points, sizes, descriptors) = extract(PHOTOGRAPH)
    (others, other_sizes, other_descriptors) = extract(warped)
    inside = np.hypot(*(others / scale - 160).T) < 140
    back = (others[inside] / scale - 160) @ rotation(angle) + 160
    same = (cdist(back, points) < 2.5) & (
        np.abs(np.log(other_sizes[inside, None] / scale / sizes)) < 0.3
    )
    nearest = cdist(other_descriptors[inside], descriptors).argmin(axis=1)
    return np.array([same.any(axis=1).mean(), same[np.arange(len(back)), nearest].mean()])


def ours(extractor):
    return lambda picture: extractor(pw.as_image(picture))[:3]


def opencv_sift(picture):
    found, descriptors = cv2.SIFT_create().detectAndCompute(np.array(picture), None)
    return (
        np.array([keypoint.pt for keypoint in found]) + 0.25,
        np.array([keypoint.size for keypoint in found]),
        descriptors,
    )


@pytest.mark.parametrize(("angle", "scale"), [(30, 1), (0, 0.6), (75, 0.8)])
def test_sift_repeats_and_matches_as_well_as_opencvs(angle, scale):
    theirs = under_warp(opencv_sift, angle, scale)
    assert theirs.min() > 0.4
    assert (under_warp(ours(pw.LocalFeatures(enlarge=True)), angle, scale) > theirs - 0.06).all()


@pytest.mark.parametrize(
    ("points", "scale"), [(pw.Harris(), 1), (pw.HarrisLaplace(), 0.7), (pw.HessianLaplace(), 0.7)]
)
@pytest.mark.parametrize("descriptor", [pw.SIFT(), pw.NormalisedPatch()])
def test_other_points_repeat_and_match(points, scale, descriptor):
    extractor = pw.LocalFeatures(points=points, descriptor=descriptor, enlarge=True)
    assert (under_warp(ours(extractor), 30, scale) > [0.5, 0.35]).all()


def test_combined_sampling_is_the_union():
    samplers = pw.DenseSampling(sigmas=(4,), spacing=5), pw.RandomSampling(count=7), pw.DoG()
    counts = [
        len(pw.LocalFeatures(points=sampler, upright=True)(pw.as_image(PHOTOGRAPH)).points)
        for sampler in (*samplers, samplers)
    ]
    assert counts == [16 * 16, 7, counts[2], sum(counts[:3])]


@pytest.mark.parametrize(
    "name", [f"{'+'.join(SAMPLERS)}:sift", "dog:patch", "colour-hog", "dalal-triggs"]
)
@pytest.mark.parametrize("shape", [(1, 1), (3, 70), (40, 50)])
def test_flat_pictures_have_no_descriptions(name, shape):
    extractor = local_extractor(name, 4)
    assert restore_extractor(describe_extractor(extractor)) == extractor
    features = extractor(pw.as_image(np.full(shape, 90, np.uint8)))
    assert len(features.points) == len(features.descriptors)
    assert np.abs(features.descriptors).max(initial=0) < 0.1


def test_grid_patches_are_blocks_of_the_grid():
    image = pw.as_image(PHOTOGRAPH)
    features, grid = pw.GridPatches()(image), pw.HOG31()(image)
    (row,) = np.flatnonzero((features.points == [48, 24]).all(axis=1) & (features.sizes == 24))
    assert np.array_equal(features.descriptors[row].reshape(2, 2, 32)[..., :31], grid[2:4, 5:7])


def test_edges_of_a_disc_lie_on_its_circle():
    y, x = np.mgrid[:60, :70] + 0.5
    edges = find_edges(np.clip(20.5 - np.hypot(x - 33.3, y - 30), 0, 1).astype(np.float32))
    outward = edges.points - [33.3, 30]
    assert 105 < len(outward) < 125
    np.testing.assert_allclose(np.hypot(*outward.T), 20, atol=0.15)
    np.testing.assert_allclose(edges.rows[:, 2:], -outward / 20, atol=0.05)
    assert edges.lookup[edges.lookup >= 0].tolist() == list(range(len(outward)))


@pytest.mark.parametrize("size", [(5, 5), (40, 52), (400, 310)])
def test_batches_of_grid_patches_join_to_the_whole(rng, size):
    image = rng.uniform(0, 255, (1, *size)).astype(np.float32)
    extractor = pw.GridPatches(grid=pw.HOG31(cell_size=4), side=3, staggered=True)
    pieces = list(extractor.in_batches(image))
    for column, whole in enumerate(extractor(image)[:3]):
        np.testing.assert_array_equal(np.concatenate([piece[column] for piece in pieces]), whole)
    assert max(len(piece.sizes) for piece in pieces) < 5000
