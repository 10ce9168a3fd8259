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
_SALIENCY_SIDES = (24, 40, 64)
_SURROUND, _RIM = 0.25, 0.2  # of a window's size, on each side
_SUPERPIXELS, _SUPERPIXEL_SCALE = 128, 150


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
    margins = np.ceil(abs(share) * (boxes[:, 2:] - boxes[:, :2])).astype(np.int64) * int(
        np.sign(share)
    )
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
    picture, (_, height, width) = Octaves(planes), planes.shape
    summed = np.zeros((height, width), np.float32)
    for side in _SALIENCY_SIDES:
        spectrum = np.fft.fft2(picture.crop((0, 0, width, height), side, side))
        smooth = np.log(np.abs(spectrum) + 1)
        for axis in (1, 2):
            smooth = (smooth + np.roll(smooth, 1, axis) + np.roll(smooth, -1, axis)) / 3
        energy = np.sum(np.abs(np.fft.ifft2(spectrum * np.exp(-smooth))) ** 2, axis=0)
        own = blur(energy.astype(np.float32), 1.0)
        summed += Octaves(own[None] / (own.mean() + 1e-12)).crop((0, 0, side, side), height, width)[
            0
        ]
    summed /= len(_SALIENCY_SIDES)
    return summed


def _integral_histograms(labels: Ints, count: int) -> Floats:
    """For each corner of the grid of steps, how often each label occurs above and to its left."""
    rows, columns, depth = (
        labels.shape[0] // STEP + 1,
        labels.shape[1] // STEP + 1,
        -(-count // LANES) * LANES,
    )
    y, x = np.indices(labels.shape) // STEP + 1
    out = aligned_zeros(rows, columns, depth)
    out.ravel()[:] = np.bincount(((y * columns + x) * depth + labels).ravel(), minlength=out.size)
    return np.cumsum(np.cumsum(out, axis=0, out=out), axis=1, out=out)


@step
def _inside(counts: Floats, boxes: Ints, row: int, lane: int) -> Lanes:
    _, columns, depth = counts.shape
    top, bottom = boxes[row, 1] * columns, boxes[row, 3] * columns
    right = load(counts, (bottom + boxes[row, 2]) * depth + lane) - load(
        counts, (top + boxes[row, 2]) * depth + lane
    )
    return (
        right
        - load(counts, (bottom + boxes[row, 0]) * depth + lane)
        + load(counts, (top + boxes[row, 0]) * depth + lane)
    )


@kernel
def _contrast(counts: Floats, boxes: Ints, outer: Ints, scales: Doubles, out: Doubles) -> None:
    """Half the chi-square distance between a window's histogram and its surround's."""
    for row in range(len(boxes)):
        sums = splat(0)
        for lane in range(0, counts.shape[2], LANES):
            inside = _inside(counts, boxes, row, lane)
            own, other = (
                inside * scales[row, 0],
                (_inside(counts, outer, row, lane) - inside) * scales[row, 1],
            )
            sums += (own - other) * (own - other) / maximum(own + other, 1e-9)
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
    crowded = _SUPERPIXELS // 2 + np.arange(len(ranks)) % (_SUPERPIXELS // 2)
    ranks = (
        np.where(ranks < _SUPERPIXELS // 2, ranks, crowded) if len(ranks) > _SUPERPIXELS else ranks
    )
    return ranks[labels], int(ranks.max()) + 1


def measure(planes: Floats, windows: Ints) -> Doubles:
    """The cues of windows that are given in steps, in the order of `NAMES`."""
    grey, limit = as_grey(planes), (planes.shape[2] // STEP, planes.shape[1] // STEP)
    tints = planes[0] - planes[1], (planes[0] + planes[1]) / 2 - planes[2]
    outer, inner, areas = (
        _grown(windows, _SURROUND, limit),
        _grown(windows, -_RIM, limit),
        _areas(windows) * STEP**2,
    )
    around = np.maximum(_areas(outer) * STEP**2 - areas, 1)
    salient = integral_image(saliency_map(planes))[::STEP, ::STEP]
    on = _sums(salient, windows)
    cues = [np.log((on / areas + 0.2) / ((_sums(salient, outer) - on) / around + 0.2))]
    colours = (grey * (6 / 256)).astype(np.int64)
    for tint in tints:
        colours = 4 * colours + np.digitize(tint / (grey + 30), (-0.12, 0.04, 0.2))
    cues.append(np.empty(len(windows)))
    _contrast(
        _integral_histograms(colours, 96),
        windows,
        outer,
        1 / np.column_stack([areas, around]),
        cues[-1],
    )
    edges = integral_image((find_edges(grey, contrast=0.03).lookup >= 0).astype(np.float32))[
        ::STEP, ::STEP
    ]
    rim = np.maximum(areas - _areas(inner) * STEP**2, 1)
    cues.append(
        np.log(
            ((_sums(edges, windows) - _sums(edges, inner)) / rim + 0.02)
            / ((_sums(edges, outer) - _sums(edges, windows)) / around + 0.02)
        )
    )
    cues.append(np.empty(len(windows)))
    _straddle(
        _integral_histograms(*_superpixels(np.dstack([grey, *tints]) / 255)),
        windows,
        cues[-1],
    )
    cues[-1] = 1 - cues[-1] / areas
    return np.column_stack(cues)
