"""Moving a blurred figure to the picture's own colours and edges."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from partwise.core.arrays import Bools, Doubles, Floats, aligned_empty
from partwise.core.errors import require
from partwise.core.kernel import kernel, step
from partwise.core.lanes import (
    LANES,
    WIDE,
    absolute,
    floor,
    load_wide,
    maximum,
    minimum,
    peek,
    poke,
    splat_wide,
    store,
    transpose,
)
from partwise.core.workers import parallel_map
from partwise.imaging.filters import as_colour
from partwise.learn.regression import fit_logistic

EVIDENCE = 6  # planes that one round weighs
_ROUNDS = 3
_EVERY = 37  # the step between the pixels that a round learns from
_BANDS = 4  # horizontal ones, each with a colour model of its own
_SMOOTHING = ((0.75, 22.0), (0.95, 12.0))  # what a neighbour passes on, and the edge that stops it
_GREYS = 16  # bins of brightness
_TINTS = 5  # bins along each of two axes of colour


@step
def _local_counts(y: int, height: int, side: int, bands: int, colours: int) -> tuple[int, int]:
    """Where half a row is counted: in two staggered grids, so that no band's edge shows."""
    first = y * _BANDS // height * bands + side
    second = (2 * y * _BANDS // height + 1) // 2 * bands + 2
    return first * colours, second * colours


@kernel
def _colour_shares(bins: NDArray[np.int32], figure: Floats, counts: Floats, out: Floats) -> None:
    """How much of each pixel's colour lies on the figure: everywhere, and in its part of the frame.

    ``counts`` has shape (bands + 2, bands + 2, colours, 2); its last place is the whole frame.
    """
    height, width = figure.shape
    _, bands, colours, _ = counts.shape
    whole = (bands * bands - 1) * colours
    for y in range(height):
        for side in range(2):
            first, second = _local_counts(y, height, side, bands, colours)
            for at in range(y * width + side * width // 2, y * width + (side + 1) * width // 2):
                for place in (2 * (first + peek(bins, at)), 2 * (second + peek(bins, at))):
                    poke(counts, place, peek(counts, place) + peek(figure, at))
                    poke(counts, place + 1, peek(counts, place + 1) + np.float32(1))
    for band in range(_BANDS + 1):
        for k in range(2 * colours):
            part = peek(counts, 2 * (band * bands + 2) * colours + k)
            poke(counts, 2 * whole + k, peek(counts, 2 * whole + k) + part)
    for place in range(2 * whole, 2 * (whole + colours), 2):
        poke(counts, place, (peek(counts, place) + 1) / (peek(counts, place + 1) + 2))
    prior = np.float32(4)  # pixels, that the whole frame's share counts for in each part
    for y in range(height):
        for side in range(2):
            first, second = _local_counts(y, height, side, bands, colours)
            for at in range(y * width + side * width // 2, y * width + (side + 1) * width // 2):
                a, b = 2 * (first + peek(bins, at)), 2 * (second + peek(bins, at))
                overall = peek(counts, 2 * (whole + peek(bins, at)))
                on = peek(counts, a) + peek(counts, b) + prior * overall
                poke(out, at, overall)
                poke(
                    out, figure.size + at, on / (peek(counts, a + 1) + peek(counts, b + 1) + prior)
                )


@kernel
def _add_up_columns(values: Floats, links: Floats, out: Floats) -> None:
    """Sum each column, with each value weighed by the product of the links on the way to it.

    ``links[y]`` joins row y to the one before it.
    """
    height, width = values.shape
    for x in range(0, width, WIDE):
        carried = splat_wide(0)
        for at in range(x, height * width, width):
            carried = load_wide(values, at) + load_wide(links, at) * carried
            store(out, at, carried)
        carried = splat_wide(0)
        for at in range(x + (height - 1) * width, -1, -width):
            store(out, at, load_wide(out, at) + carried)
            carried = load_wide(links, at) * (load_wide(values, at) + carried)


@kernel
def _turn(plane: Floats, out: Floats) -> None:
    height, width = plane.shape
    for y in range(0, height, LANES):
        for x in range(0, width, LANES):
            transpose(plane, y * width + x, width, out, x * height + y, height)


def _transposed(plane: Floats) -> Floats:
    out = np.empty(plane.shape[::-1], np.float32)
    _turn(np.ascontiguousarray(plane), out)
    return out


@kernel
def _read_frame(image: Floats, gain: float, bins: NDArray[np.int32], steps: Floats) -> None:
    """Each pixel's bin of colour, and its largest steps from the pixels above and to the left."""
    channels, height, width = image.shape
    area = height * width
    for at in range(0, area, WIDE):
        grey = down = across = splat_wide(0)
        for here in range(at, image.size, area):
            value = load_wide(image, here)
            grey += value * (gain / channels)
            down = maximum(down, absolute(value - load_wide(image, here - width * (at >= width))))
            across = maximum(across, absolute(value - load_wide(image, max(here - 1, 0))))
        store(steps, at, gain * down)
        store(steps, area + at, gain * across)
        colour = floor(minimum(maximum(grey * (_GREYS / 256), 0), _GREYS - 1))
        if channels == 3:
            red, green = load_wide(image, at), load_wide(image, area + at)
            for tint in (red - green, (red + green) / 2 - load_wide(image, 2 * area + at)):
                place = gain * tint / (grey + 30) * 7 + _TINTS / 2
                colour = colour * _TINTS + floor(minimum(maximum(place, 0), _TINTS - 1))
        store(bins, at, colour)
    for x in range(1, WIDE):  # the first lanes have no pixel before them to start from
        largest = np.float32(0)
        for channel in range(channels):
            largest = max(largest, abs(image[channel, 0, x] - image[channel, 0, x - 1]))
        steps[1, 0, x] = gain * largest


def _add_up(values: Floats, along: Floats, across: Floats) -> Floats:
    turned = np.empty_like(across)
    out = np.empty_like(along)
    _add_up_columns(_transposed(values), across, turned)
    _add_up_columns(_transposed(turned), along, out)
    return out


def logit(probability: Floats, out: Floats | None = None) -> Floats:
    """``log((p + 0.02) / (1.02 - p))``, in steps that need no further memory."""
    odds = np.subtract(np.float32(1.02), probability, out=out)
    np.divide(np.float32(1.04), odds, out=odds)
    odds -= 1
    return np.log(odds, out=odds)


class Snapper:
    """The evidence in one frame of a picture, whose sides are multiples of 16.

    It is a mean-field scheme: each round asks how the current figure shares out each colour, and
    what it is on the same side of nearby edges.

    References
    ----------
    Rother, Kolmogorov and Blake, "GrabCut", SIGGRAPH 2004, for colour models of both sides.
    Gastal and Oliveira, "Domain Transform for Edge-Aware Image and Video Processing", SIGGRAPH
    2011, for the recursive filter.
    """

    def __init__(self, image: Floats) -> None:
        require(
            not any(side % WIDE for side in image.shape[1:]),
            "The frame's sides must be multiples of 16.",
        )
        image = as_colour(image) if len(image) > 3 else image
        image = np.ascontiguousarray(image, np.float32)
        self._bins = np.empty(image.shape[1:], np.int32)
        self._colours = _GREYS * (_TINTS**2 if len(image) == 3 else 1)
        steps = aligned_empty(2, *image.shape[1:])
        _read_frame(image, 255 / max(float(image.max()), 1e-3), self._bins, steps)
        down, across = steps[0], _transposed(steps[1])
        self._links = [
            [passed * np.exp(gaps * (-1 / edge)) for gaps in (down, across)]
            for passed, edge in _SMOOTHING
        ]
        self._totals = [_add_up(np.ones_like(down), *links) for links in self._links]

    def _share_colours(self, figure: Floats, out: Floats) -> Floats:
        counts = np.zeros((_BANDS + 2, _BANDS + 2, self._colours, 2), np.float32)
        _colour_shares(self._bins, figure, counts, out)
        return out

    def colour_agreement(self, figure: Floats) -> float:
        """The more each colour lies wholly on or wholly off a guess, the higher."""
        shares = self._share_colours(figure, np.empty((2, *figure.shape), np.float32))
        return float(np.sum(figure * shares[0]))

    def evidence(self, figure: Floats, start: Floats, prior: Floats) -> Floats:
        """Planes of log-odds, given the current figure, and the log-odds of two fixed guesses."""
        planes = aligned_empty(EVIDENCE, *figure.shape)
        self._share_colours(figure, planes[:2])
        for plane, links, total in zip(planes[2:4], self._links, self._totals, strict=True):
            np.divide(_add_up(figure, *links), total, out=plane)
        logit(planes[:4], out=planes[:4])
        planes[4:] = start, prior
        return planes

    def snap(self, figure: Floats, prior: Floats, rounds: Doubles) -> Floats:
        """``rounds`` has a row of weights and a bias for each round."""
        start, prior = logit(figure), logit(prior)
        for weights in rounds:
            figure = combine(self.evidence(figure, start, prior), weights)
        return figure


def combine(evidence: Floats, weights: Doubles) -> Floats:
    single = weights.astype(np.float32)
    odds = np.einsum("k,kyx->yx", single[:-1], evidence) + single[-1]
    return 0.5 + 0.5 * np.tanh(0.5 * odds)


def learn_snapping(
    examples: Sequence[tuple[Snapper, Floats, Floats, Bools]], jobs: int | None
) -> Doubles:
    """Fit each round by logistic regression, given (evidence, figure, mean mask, true mask)."""
    rounds = np.empty((0, EVIDENCE + 1))
    figures = [figure for _, figure, _, _ in examples]

    def evidence(index: int) -> Floats:
        snapper, start, prior, _ = examples[index]
        return snapper.evidence(figures[index], logit(start), logit(prior))

    for _ in range(_ROUNDS if examples else 0):
        planes = list(parallel_map(evidence, range(len(examples)), jobs))
        rows = np.concatenate([stack.reshape(EVIDENCE, -1).T[::_EVERY] for stack in planes])
        truth = np.concatenate([example[3].ravel()[::_EVERY] for example in examples])
        rounds = np.vstack([rounds, fit_logistic(rows, truth)])
        figures = [combine(stack, rounds[-1]) for stack in planes]
    return rounds
