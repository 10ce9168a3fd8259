"""Dealing labelled pictures into folds."""

from collections.abc import Sequence
from itertools import compress

import numpy as np

from partwise.core.dataset import Sample
from partwise.core.digests import picture_digests
from partwise.core.errors import require


def folds_of(samples: Sequence[Sample], folds: int) -> list[tuple[list[Sample], list[Sample]]]:
    """For each fold: the other samples, and those it holds out. Copies of a picture share one."""
    fold_of: dict[str, int] = {}
    digests = picture_digests(samples)
    dealt = np.array(list(map(fold_of.setdefault, digests, deal_folds(samples, folds))))
    used = sorted(set(fold_of.values()))
    require(len(used) > 1, "Cross-validation needs more pictures that differ from each other.")
    return [
        (list(compress(samples, dealt != fold)), list(compress(samples, dealt == fold)))
        for fold in used
    ]


def deal_folds(samples: Sequence[Sample], folds: int) -> list[int]:
    """Cut the pictures of each set of classes into ``folds`` runs, so every fold has its share.

    Backgrounds are dealt in turn, since they often come in groups of one kind.
    """
    kinds: dict[frozenset[str], list[int]] = {}
    for index, sample in enumerate(samples):
        kinds.setdefault(frozenset(sample.labels[~sample.ignore].tolist()), []).append(index)
    assigned = [0] * len(samples)
    dealt = 0
    for rank, index in enumerate(kinds.pop(frozenset(), [])):
        assigned[index] = rank % folds
    for members in kinds.values():
        runs = min(folds, len(members))
        for rank, index in enumerate(members):
            assigned[index] = (dealt + rank * runs // len(members)) % folds
        dealt += runs
    return assigned
