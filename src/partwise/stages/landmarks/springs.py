"""The best placement of parts on a tree of springs, by dynamic programming."""

import numpy as np

from partwise.core.arrays import Floats, Ints
from partwise.search.deformation import distance_transform


def depths_of(parents: Ints) -> Ints:
    """Steps from each part to its root, whose parent is -1. A cycle gives the number of parts."""
    depths = np.zeros(len(parents), np.int64)
    above = parents
    for _ in parents:
        if (above < 0).all():
            break
        depths += above >= 0
        above = np.where(above >= 0, parents[above], -1)
    return depths


def best_placement(scores: Floats, parents: Ints, costs: Floats) -> Ints:
    """Maximise ``sum_k scores[p_k, k] - costs[k] . (dx^2, dx, dy^2, dy)`` over all places ``p``.

    ``dx, dy`` is ``p_k`` less the place of its parent. Messages pass from the leaves up, with one
    distance transform for all parts of a depth, and the best moves are then read from the root
    down. ``scores`` has shape (rows, columns, parts), and the result each part's ``x, y``.

    References
    ----------
    Felzenszwalb and Huttenlocher, "Pictorial Structures for Object Recognition", IJCV 61(1), 2005.
    """
    beliefs = scores.copy()
    depths = depths_of(parents)
    levels = []
    for depth in range(depths.max(), 0, -1):
        parts = np.flatnonzero(depths == depth)
        messages, moves = distance_transform(beliefs[..., parts], costs[parts])
        for number, parent in enumerate(parents[parts].tolist()):
            beliefs[..., parent] += messages[..., number]
        levels.append((parts, moves))
    best = beliefs.reshape(-1, len(parents)).argmax(axis=0)
    places = np.column_stack(np.divmod(best, scores.shape[1])[::-1])
    for parts, moves in reversed(levels):
        above = places[parents[parts]]
        places[parts] = above + moves[above[:, 1], above[:, 0], np.arange(len(parts))]
    return places
