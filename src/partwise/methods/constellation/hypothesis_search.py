"""The search for hypotheses, which is one for every graph: branch and bound over the parts.

For each landmark, each part first gets its few candidate regions. Dynamic programming from the last
part to the first then bounds what the remaining parts can add. For a star, a tree or a 2-fan that
bound is exact unless two parts clash, so the search hardly turns back.
"""

from typing import NamedTuple

import numpy as np

from partwise.core.arrays import Doubles, Ints
from partwise.core.kernel import kernel, step

MAX_SHARED = 0.35  # of the smaller square, that two parts' regions may have in common
_MOST_STEPS = 20_000  # from one landmark. Only many clashing parts need more, and go without.
_MOST_BOUNDED_PARENTS = 2  # with more, a part is bounded by the peak of its density


class Conditionals(NamedTuple):
    """For each part, and each set of its parents that is visible: its conditional Gaussian."""

    means: Doubles  # (parts, 3)
    parents: Ints  # (parts, most): in rising order, then -1
    parent_counts: Ints
    gains: Doubles  # (parts, sets, 3, 3 * most): how its mean follows the parents
    whiteners: Doubles  # (parts, sets, 3, 3)
    peaks: Doubles  # (parts, sets): the log of its highest density
    tops: Doubles  # (parts,): the highest of those


class Workspace(NamedTuple):
    """A part's states are its absence, which is state 0, and then its candidates."""

    counts: Ints  # of each part's states
    regions: Ints  # (parts, states)
    looks: Doubles  # (parts, states): the affinity, or the log chance of absence
    offsets: Doubles  # (parts, states, 3): from the part's mean place
    below: Doubles  # (parts, states): a bound on what its descendants add
    bounds: Doubles  # (parts, states of its last parent): the same with the part itself
    hopes: Doubles  # (parts, states): a bound on the whole score, for the states not yet tried
    states: Ints  # of each part, at present
    chosen: Ints  # the same as regions
    ceilings: Doubles  # the most that each part can add, from any landmark

    @classmethod
    def allocate(cls, parts: int, regions: int) -> "Workspace":
        counts, states, chosen = np.zeros((3, parts), np.int64)
        looks, below, bounds, hopes = np.empty((4, parts, regions + 1))
        numbers = np.empty((parts, regions + 1), np.int64)
        offsets = np.empty((parts, regions + 1, 3))
        return cls(
            counts, numbers, looks, offsets, below, bounds, hopes, states, chosen, np.zeros(parts)
        )


@step
def _clashes(regions: Doubles, chosen: Ints, part: int, region: int) -> bool:
    for earlier in range(part):
        other = chosen[earlier]
        if other >= 0:
            small = min(regions[region, 2], regions[other, 2])
            reach = (regions[region, 2] + regions[other, 2]) / 2
            across = min(max(reach - abs(regions[region, 0] - regions[other, 0]), 0), small)
            along = min(max(reach - abs(regions[region, 1] - regions[other, 1]), 0), small)
            if across * along > MAX_SHARED * small * small:
                return True
    return False


@step
def _density(tables: Conditionals, part: int, seen: int, x: float, y: float, scale: float) -> float:
    density = tables.peaks[part, seen]
    for axis in range(3):
        row = tables.whiteners[part, seen, axis]
        density -= 0.5 * (row[0] * x + row[1] * y + row[2] * scale) ** 2
    return density


@step
def _gain(tables: Conditionals, work: Workspace, part: int, state: int) -> float:
    """What a state adds to the score, given the present states of the part's parents."""
    if not state:
        return work.looks[part, 0]
    seen = 0
    for k in range(tables.parent_counts[part]):
        seen |= (work.states[tables.parents[part, k]] > 0) << k
    x, y, scale = work.offsets[part, state]
    for k in range(tables.parent_counts[part]):
        parent = tables.parents[part, k]
        for axis in range(3 if work.states[parent] else 0):
            offset = work.offsets[parent, work.states[parent], axis]
            x -= tables.gains[part, seen, 0, 3 * k + axis] * offset
            y -= tables.gains[part, seen, 1, 3 * k + axis] * offset
            scale -= tables.gains[part, seen, 2, 3 * k + axis] * offset
    return work.looks[part, state] + _density(tables, part, seen, x, y, scale)


@step
def _list_candidates(
    regions: Doubles,
    affinities: Doubles,
    ranks: Ints,
    tables: Conditionals,
    gate: float,
    slack: float,
    work: Workspace,
) -> bool:
    """Those that fall at most ``gate`` behind absence if tied to the landmark alone.

    Gives up, and returns False, once the parts together fall ``slack`` behind their ceilings.
    """
    landmark = work.chosen[0]
    unit = 1 / regions[landmark, 2]
    for part in range(1, len(ranks)):
        count, best = 1, work.looks[part, 0]
        least = best - gate
        for region in ranks[part]:
            look = affinities[region, part]
            if look + tables.peaks[part, 0] < least:
                break  # the regions are in order, so no later one can do better
            x = (regions[region, 0] - regions[landmark, 0]) * unit - tables.means[part, 0]
            y = (regions[region, 1] - regions[landmark, 1]) * unit - tables.means[part, 1]
            scale = regions[region, 3] - regions[landmark, 3] - tables.means[part, 2]
            alone = look + _density(tables, part, 0, x, y, scale)
            if alone >= least and not _clashes(regions, work.chosen, 1, region):
                work.regions[part, count], work.looks[part, count] = region, look
                offsets = work.offsets[part, count]
                offsets[0], offsets[1], offsets[2] = x, y, scale
                best = max(best, look + tables.tops[part] if tables.parent_counts[part] else alone)
                count += 1
        work.counts[part] = count
        slack -= work.ceilings[part] - best
        if slack <= 0:
            return False
    return True


@step
def _last_parent(tables: Conditionals, part: int) -> int:
    count = tables.parent_counts[part]
    return tables.parents[part, count - 1] if count else 0


@step
def _bound_parts(tables: Conditionals, work: Workspace) -> float:
    """Each part reports to its last parent, with any other parent in its most helpful state."""
    for part in range(len(work.counts)):
        for state in range(work.counts[part]):
            work.below[part, state] = 0
    for part in range(len(work.counts) - 1, 0, -1):
        parents = tables.parent_counts[part]
        last = _last_parent(tables, part)
        other = tables.parents[part, 0] if parents == _MOST_BOUNDED_PARENTS else 0
        for last_state in range(work.counts[last]):
            work.states[last] = last_state
            best = work.looks[part, 0] + work.below[part, 0]
            for state in range(1, work.counts[part]):
                peak = work.looks[part, state] + tables.tops[part] + work.below[part, state]
                if parents > _MOST_BOUNDED_PARENTS:
                    best = max(best, peak)
                    continue
                for other_state in range(work.counts[other] if peak > best else 0):
                    work.states[other] = other_state
                    best = max(best, _gain(tables, work, part, state) + work.below[part, state])
            work.bounds[part, last_state] = best
            work.below[last, last_state] += best
    return work.below[0, 0]


@step
def _open(tables: Conditionals, work: Workspace, part: int, hope: float) -> None:
    """Replace the part's bound in ``hope`` by what each of its states gives."""
    rest = hope - work.bounds[part, work.states[_last_parent(tables, part)]]
    for state in range(work.counts[part]):
        work.hopes[part, state] = rest + _gain(tables, work, part, state) + work.below[part, state]


@kernel
def search_hypotheses(
    regions: Doubles,
    affinities: Doubles,
    ranks: Ints,
    absences: Doubles,
    tables: Conditionals,
    margins: tuple[float, float],
    gate: float,
    work: Workspace,
    found: Ints,
    scores: Doubles,
) -> None:
    """Depth first from each landmark, and always to the most hopeful state next."""
    parts = len(ranks)
    work.counts[0] = 1
    most = 0.0
    for part in range(1, parts):
        work.regions[part, 0], work.looks[part, 0] = -1, absences[part]
        best_look = affinities[ranks[part, 0], part]
        work.ceilings[part] = max(best_look + tables.tops[part], absences[part])
        most += work.ceilings[part]
    overall = -np.inf
    for landmark in ranks[0]:
        own = affinities[landmark, 0]
        slack = own + most - (overall - margins[1])
        if slack <= 0:
            break
        work.chosen[0] = landmark
        if not _list_candidates(regions, affinities, ranks, tables, gate, slack, work):
            continue
        _open(tables, work, 1, own + _bound_parts(tables, work))
        best, worst, part = -np.inf, 0, 1
        for _ in range(_MOST_STEPS):
            state = 0
            for other in range(1, work.counts[part]):
                state = other if work.hopes[part, other] > work.hopes[part, state] else state
            hope = work.hopes[part, state]
            if hope <= max(max(best - margins[0], overall - margins[1]), scores[landmark, worst]):
                part -= 1
                if not part:
                    break
                continue
            work.hopes[part, state] = -np.inf
            work.states[part], work.chosen[part] = state, work.regions[part, state]
            if state and _clashes(regions, work.chosen, part, work.chosen[part]):
                continue
            if part + 1 < parts:
                part += 1
                _open(tables, work, part, hope)
                continue
            scores[landmark, worst] = hope
            for k in range(parts):
                found[landmark, worst, k] = work.chosen[k]
            best, overall = max(best, hope), max(overall, hope)
            for k in range(scores.shape[1]):
                worst = k if scores[landmark, k] < scores[landmark, worst] else worst
