"""Moving a blurred figure to the picture's stack colours and edges."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from partwise.core.arrays import Bools, Doubles, Floats
from partwise.core.errors import require
from partwise.core.kernel import kernel
from partwise.core.lanes import WIDE, load_wide, peek, poke, splat_wide, store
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


@kernel
def _colour_shares(bins: NDArray[np.int32], figure: Floats, counts: Floats, out: Floats) -> None:
    """How much of each pixel's colour lies on the figure: everywhere, and in its part of the frame.

    ``counts`` has shape (bands + 2, bands + 2, colours, 2); its last place is the whole frame.
    """
    height, width = figure.shape
    _, bands, colours, _ = counts.shape
    whole = (bands * bands - 1) * colours
    for reading in range(2):
        for y in range(height):
            for x in range(width):
                at = y * width + x
                colour = peek(bins, at)
                share = peek(figure, at)
                # Two staggered grids, so that no band's edge shows.
                first = (y * _BANDS // height * bands + 2 * x // width) * colours + colour
                second = ((2 * y * _BANDS // height + 1) // 2 * bands + 2) * colours + colour
                everywhere = 2 * (whole + colour)
                if reading:
                    overall = (peek(counts, everywhere) + 1) / (peek(counts, everywhere + 1) + 2)
                    on = peek(counts, 2 * first) + peek(counts, 2 * second) + 4 * overall
                    seen = peek(counts, 2 * first + 1) + peek(counts, 2 * second + 1) + 4
                    poke(out, at, overall)
                    poke(out, figure.size + at, on / seen)
                else:
                    for place in (2 * first, 2 * second, everywhere):
                        poke(counts, place, peek(counts, place) + share)
                        poke(counts, place + 1, peek(counts, place + 1) + np.float32(1))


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


def _add_up(values: Floats, along: Floats, across: Floats) -> Floats:
    turned = np.empty_like(across)
    out = np.empty_like(along)
    _add_up_columns(np.ascontiguousarray(values.T), across, turned)
    _add_up_columns(np.ascontiguousarray(turned.T), along, out)
    return out


def logit(probability: Floats) -> Floats:
    return np.log((probability + 0.02) / (1.02 - probability))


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
        image = image * np.float32(255 / max(float(image.max()), 1e-3))
        grey = image.mean(axis=0)
        self._bins = np.clip(grey * (_GREYS / 256), 0, _GREYS - 1).astype(np.int32)
        self._colours = _GREYS
        if len(image) == 3:
            red, green, blue = image
            for tint in (red - green, (red + green) / 2 - blue):
                tint_bins = np.clip(tint / (grey + 30) * 7 + _TINTS / 2, 0, _TINTS - 1)
                self._bins = self._bins * _TINTS + tint_bins.astype(np.int32)
                self._colours *= _TINTS
        steps = [
            np.abs(np.diff(planes, axis=1, prepend=planes[:, :1])).max(axis=0)
            for planes in (image, image.transpose(0, 2, 1))
        ]
        self._links = [
            [np.ascontiguousarray(passed * np.exp(step * (-1 / edge))) for step in steps]
            for passed, edge in _SMOOTHING
        ]
        self._totals = [_add_up(np.ones_like(grey), *links) for links in self._links]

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
        planes = np.empty((EVIDENCE, *figure.shape), np.float32)
        self._share_colours(figure, planes[:2])
        for plane, links, total in zip(planes[2:4], self._links, self._totals, strict=True):
            np.divide(_add_up(figure, *links), total, out=plane)
        planes[:4] = logit(planes[:4])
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
