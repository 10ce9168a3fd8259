"""Cutting an axis or a picture into overlapping pieces, each of which owns a part of it."""

import itertools
from typing import NamedTuple

import numpy as np

from partwise.core.arrays import Bools, Doubles
from partwise.core.boxes import Size


class Span(NamedTuple):
    """A stretch of an axis to compute on, and the part of it whose results count."""

    start: int
    stop: int
    owned_start: int
    owned_stop: int

    @property
    def length(self) -> int:
        return self.stop - self.start


class Piece(NamedTuple):
    """A rectangle of a picture, as two boxes ``x0, y0, x1, y1``."""

    box: tuple[int, int, int, int]
    owned: tuple[int, int, int, int]

    def owns(self, points: Doubles, slack: float = 0) -> Bools:
        """Which rows of ``x, y`` lie in the owned part, or within ``slack`` of it."""
        inside = (points + slack >= self.owned[:2]) & (points - slack < self.owned[2:])
        return np.asarray(inside.all(axis=-1))


def cut_axis(start: int, stop: int, step: int, *, before: int = 0, after: int = 0) -> list[Span]:
    """Spans that own ``step`` places each, and hold up to ``before`` and ``after`` more.

    The first span that reaches ``stop`` owns all the rest, so no sliver is left. With
    ``after = window - 1``, each sliding window lies whole in exactly one span. If ``step`` and
    ``before`` are multiples of a stride, every span starts a multiple of it from ``start``.
    """
    if stop <= start:
        return []
    edges = [start, *range(start + step, stop - after, step), stop]
    return [
        Span(max(first - before, start), min(last + after, stop), first, last)
        for first, last in itertools.pairwise(edges)
    ]


def cut_picture(size: Size, step: int, halo: int) -> list[Piece]:
    """`cut_axis` along both axes of ``(width, height)``, row by row, with a halo all round."""
    columns, rows = (cut_axis(0, length, step, before=halo, after=halo) for length in size)
    return [
        Piece(
            (x.start, y.start, x.stop, y.stop),
            (x.owned_start, y.owned_start, x.owned_stop, y.owned_stop),
        )
        for y in rows
        for x in columns
    ]
