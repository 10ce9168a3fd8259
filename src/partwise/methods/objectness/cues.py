"""Four signs that a window holds an object, each for many windows at once."""

import math

import numpy as np

from partwise.core.arrays import Doubles, Floats, Ints, aligned_zeros
from partwise.core.kernel import kernel, step
from partwise.core.lanes import LANES, Lanes, load, maximum, minimum, splat, total
from partwise.features.edges import find_edges
from partwise.imaging.filters import as_colour, as_grey, blur, integral_image
from partwise.imaging.octaves import Octaves

NAMES = ("saliency", "colour contrast", "edge density", "straddling")
STEP = 3  # pixels between the places that a window's edge may take
_AREA = 222 * 166  # at which every picture is looked at
_SALIENCY_SIDES = (24, 40, 64)  # of the squares in which saliency is measured
_SURROUND = 0.25  # of a window's size, outside each side
_RIM = 0.2  # and inside it
_SUPERPIXELS = 128  # labels at the most
_SUPERPIXEL_SCALE = 150  # Felzenszwalb and Huttenlocher's k
_COLOURS = 6 * 4 * 4  # bins of brightness and of two tints


def working_picture(picture: Octaves) -> Floats:
    """Three planes, with sides in whole steps."""
    zoom = math.sqrt(_AREA / (picture.width * picture.height))
    height, width = (
        STEP * int(np.clip(round(side * zoom / STEP), 4, 400))
        for side in (picture.height, picture.width)
    )
    planes = picture.crop((0, 0, picture.width, picture.height), height, width)
    return as_colour(planes).clip(0, 255)


def _sums(integral: Doubles, boxes: Ints) -> Doubles:
    x0, y0, x1, y1 = boxes.T
    return integral[y1, x1] - integral[y0, x1] - integral[y1, x0] + integral[y0, x0]


def _grown(boxes: Ints, share: float, limit: tuple[int, ...]) -> Ints:
    margins = (np.sign(share) * np.ceil(abs(share) * (boxes[:, 2:] - boxes[:, :2]))).astype(int)
    low = (boxes[:, :2] - margins).clip(0, limit)
    return np.hstack([low, np.maximum((boxes[:, 2:] + margins).clip(0, limit), low)])


def _areas(boxes: Ints) -> Ints:
    return (boxes[:, 2] - boxes[:, 0]) * (boxes[:, 3] - boxes[:, 1])


def saliency_map(planes: Floats) -> Floats:
    """What remains of a picture once the smooth part of its log spectrum is taken away.

    References
    ----------
    Hou and Zhang, "Saliency Detection: A Spectral Residual Approach", CVPR 2007.
    """
    picture = Octaves(planes)
    _, height, width = planes.shape
    summed = np.zeros((height, width), np.float32)
    for side in _SALIENCY_SIDES:
        spectrum = np.fft.fft2(picture.crop((0, 0, width, height), side, side))
        smooth = np.log(np.abs(spectrum) + 1)
        for axis in (1, 2):
            smooth = (smooth + np.roll(smooth, 1, axis) + np.roll(smooth, -1, axis)) / 3
        energy = np.sum(np.abs(np.fft.ifft2(spectrum * np.exp(-smooth))) ** 2, axis=0)
        saliency = blur(energy.astype(np.float32), 1.0)[None]
        saliency /= saliency.mean() + 1e-12
        summed += Octaves(saliency).crop((0, 0, side, side), height, width)[0]
    summed /= len(_SALIENCY_SIDES)
    return summed


def _integral_histograms(labels: Ints, count: int) -> Floats:
    """For each corner of the grid of steps, how often each label occurs above and to its left."""
    rows, columns = (side // STEP + 1 for side in labels.shape)
    depth = -(-count // LANES) * LANES
    y, x = np.indices(labels.shape) // STEP + 1
    out = aligned_zeros(rows, columns, depth)
    out.ravel()[:] = np.bincount(((y * columns + x) * depth + labels).ravel(), minlength=out.size)
    return np.cumsum(np.cumsum(out, axis=0, out=out), axis=1, out=out)


@step
def _inside(counts: Floats, boxes: Ints, row: int, lane: int) -> Lanes:
    _, columns, depth = counts.shape
    top, bottom = boxes[row, 1] * columns, boxes[row, 3] * columns
    left, right = boxes[row, 0], boxes[row, 2]
    inside = load(counts, (bottom + right) * depth + lane)
    inside -= load(counts, (top + right) * depth + lane)
    inside -= load(counts, (bottom + left) * depth + lane)
    return inside + load(counts, (top + left) * depth + lane)


@kernel
def _contrast(counts: Floats, boxes: Ints, outer: Ints, scales: Doubles, out: Doubles) -> None:
    """Half the chi-square distance between a window's histogram and its surround's."""
    for row in range(len(boxes)):
        sums = splat(0)
        for lane in range(0, counts.shape[2], LANES):
            inside = _inside(counts, boxes, row, lane)
            window = inside * scales[row, 0]
            surround = (_inside(counts, outer, row, lane) - inside) * scales[row, 1]
            sums += (window - surround) * (window - surround) / maximum(window + surround, 1e-9)
        out[row] = total(sums) / 2


@kernel
def _straddle(counts: Floats, boxes: Ints, out: Doubles) -> None:
    """The pixels of each superpixel's smaller side, inside or outside."""
    whole = counts.size - counts.shape[2]
    for row in range(len(boxes)):
        sums = splat(0)
        for lane in range(0, counts.shape[2], LANES):
            inside = _inside(counts, boxes, row, lane)
            sums += minimum(inside, load(counts, whole + lane) - inside)
        out[row] = total(sums)


def _superpixels(lab: Doubles) -> tuple[Ints, int]:
    from skimage.segmentation import felzenszwalb

    labels = felzenszwalb(lab, scale=_SUPERPIXEL_SCALE, sigma=0.6, min_size=30)
    # Small ones share labels with others that lie far away.
    ranks = np.argsort(np.argsort(-np.bincount(labels.ravel()), kind="stable"))
    if len(ranks) > _SUPERPIXELS:
        half = _SUPERPIXELS // 2
        ranks = np.where(ranks < half, ranks, half + np.arange(len(ranks)) % half)
    return ranks[labels], int(ranks.max()) + 1


def measure(planes: Floats, windows: Ints) -> Doubles:
    """The cues of windows that are given in steps, in the order of `NAMES`."""
    grey = as_grey(planes)
    limit = planes.shape[2] // STEP, planes.shape[1] // STEP
    tints = planes[0] - planes[1], (planes[0] + planes[1]) / 2 - planes[2]
    outer, inner = _grown(windows, _SURROUND, limit), _grown(windows, -_RIM, limit)
    areas = _areas(windows) * STEP**2
    around = np.maximum(_areas(outer) * STEP**2 - areas, 1)
    rim = np.maximum(areas - _areas(inner) * STEP**2, 1)

    def log_ratio(inside: Doubles, integral: Doubles, floor: float) -> Doubles:
        surround = (_sums(integral, outer) - _sums(integral, windows)) / around
        return np.log((inside + floor) / (surround + floor))

    salient = integral_image(saliency_map(planes))[::STEP, ::STEP]
    saliency = log_ratio(_sums(salient, windows) / areas, salient, 0.2)

    colours = (grey * (6 / 256)).astype(np.int64)
    for tint in tints:
        colours = 4 * colours + np.digitize(tint / (grey + 30), (-0.12, 0.04, 0.2))
    contrast, straddling = np.empty((2, len(windows)))
    scales = 1 / np.column_stack([areas, around])
    _contrast(_integral_histograms(colours, _COLOURS), windows, outer, scales, contrast)

    edge_map = find_edges(grey, contrast=0.03).lookup >= 0
    edges = integral_image(edge_map.astype(np.float32))[::STEP, ::STEP]
    edge_density = log_ratio((_sums(edges, windows) - _sums(edges, inner)) / rim, edges, 0.02)

    superpixels = _integral_histograms(*_superpixels(np.dstack([grey, *tints]) / 255))
    _straddle(superpixels, windows, straddling)
    return np.column_stack([saliency, contrast, edge_density, 1 - straddling / areas])
