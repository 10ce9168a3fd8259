"""Putting components together: each one's best window within its range of a hypothesis."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from partwise.core.arrays import Doubles, Ints
from partwise.core.boxes import centres, sizes
from partwise.core.kernel import kernel
from partwise.detect.candidates import Candidates

ABSENT = -1.0  # the score of a component that is not found, and the lowest that counts
_PROPOSING = -0.7  # the score from which a window proposes an object
_KNEES = np.array([ABSENT, -0.6])  # of the broken line in each score
_SHARPNESS = 2.5  # with which the better components decide the box
_SURE = 1.0  # a higher score counts no more, or its square would outweigh all the others

Form = Literal["additive", "quadratic"]


@kernel
def _choose(
    table: Doubles, kinds: Ints, ranges: Doubles, proposers: Ints, spans: Ints, members: Ints
) -> None:
    """``table`` has rows of (x, y, width, height, score), sorted by x."""
    for row in range(len(proposers)):
        x, y, width, height, _ = table[proposers[row]]
        for other in range(spans[row, 0], spans[row, 1]):
            kind = kinds[other]
            if (
                abs(table[other, 1] - y) <= ranges[kind, 1] * height
                and abs(table[other, 0] - x) <= ranges[kind, 0] * width
                and max(table[other, 3] / height, height / table[other, 3]) <= 1 + ranges[kind, 2]
                and (members[row, kind] < 0 or table[other, 4] > table[members[row, kind], 4])
            ):
                members[row, kind] = other


def assemble(hits: Candidates, ranges: Doubles) -> Ints:
    """For each hypothesis, the hit that stands for each component, or -1.

    Every good window proposes an object. A component may belong to it if the object that it
    predicts differs by no more than ``ranges[component]``: shares of the width, of the height, and
    of the scale.
    """
    order = np.argsort(centres(hits.boxes)[:, 0], kind="stable")
    table = np.column_stack([centres(hits.boxes), sizes(hits.boxes), hits.scores])[order]
    proposers = np.flatnonzero(table[:, 4] > _PROPOSING)
    reach = ranges[:, 0].max() * table[proposers, 2, None] * [-1, 1] + [0, 1e-9]
    spans = np.searchsorted(table[:, 0], table[proposers, :1] + reach)
    members = np.full((len(proposers), len(ranges)), -1)
    kinds = hits.column("sources") % len(ranges)
    _choose(table, kinds[order], ranges, proposers, spans, members)
    return np.unique(np.append(order, -1)[members], axis=0)


def terms(scores: Doubles, form: Form) -> Doubles:
    """What the combination classifier sees of rows of the components' scores.

    It is a broken line in each score; or the map of a quadratic kernel, which is each score and
    the product of each pair.
    """
    if form == "additive":
        bent = np.maximum(scores[..., None] - _KNEES, 0)
        return bent.reshape(len(scores), len(_KNEES) * scores.shape[1])
    heights = np.clip(scores, ABSENT, _SURE) - ABSENT
    first, second = np.triu_indices(scores.shape[1])
    return np.hstack([heights, heights[:, first] * heights[:, second]])


def member_scores(hits: Candidates, members: Ints) -> Doubles:
    return np.append(hits.scores, ABSENT)[members]


def agreed_boxes(hits: Candidates, members: Ints) -> Doubles:
    weights = np.exp(_SHARPNESS * hits.scores[members].clip(max=10)) * (members >= 0)
    return np.einsum(
        "nk,nkc->nc", weights / weights.sum(axis=1, keepdims=True), hits.boxes[members]
    )


@dataclass(frozen=True, eq=False)
class Combiner:
    """One class's ranges, and the weights of its `terms` with the bias last."""

    ranges: Doubles
    weights: Doubles
    form: Form

    def _weigh(self, scores: Doubles) -> Doubles:
        return np.einsum("nd,d->n", terms(scores, self.form), self.weights[:-1])

    def hypotheses(self, hits: Candidates, floor: float = -np.inf) -> tuple[Ints, Doubles]:
        """The members and the score of each one above the floor, given a class's hits."""
        members = assemble(hits, self.ranges)
        scores = self._weigh(member_scores(hits, members)) + self.weights[-1]
        return members[scores > floor], scores[scores > floor]

    def contributions(self, scores: Doubles) -> Doubles:
        """What each component would add at each of these scores, if it were the only one."""
        alone = np.eye(len(self.ranges), dtype=bool)
        return np.transpose([self._weigh(np.where(own, scores[:, None], ABSENT)) for own in alone])


def weight_count(components: int, form: Form) -> int:
    return terms(np.empty((0, components)), form).shape[1] + 1
