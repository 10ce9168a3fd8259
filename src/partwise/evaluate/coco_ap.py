"""COCO's average precision. It gives pycocotools' figures, from the overlapping pairs alone."""

from collections.abc import Iterable

import numpy as np

from partwise.core.arrays import Ints
from partwise.evaluate.matching import IGNORED, RIGHT, WRONG, Ranking

IOU_THRESHOLDS = np.linspace(0.5, 0.95, 10)
_RECALLS = np.linspace(0, 1, 101)


def coco_average_precision(rankings: Iterable[Ranking]) -> list[float]:
    """One class's AP at each of `IOU_THRESHOLDS`: its mean precision at 101 recalls.

    Ignored objects count as crowds. COCO's cap of 100 detections a picture and class is lifted,
    so that crowded pictures can reach full recall.

    References
    ----------
    Lin and others, "Microsoft COCO: Common Objects in Context", ECCV 2014.
    """
    rankings = list(rankings)
    objects = sum(np.count_nonzero(~ranking.ignore) for ranking in rankings)
    order = np.argsort(-np.concatenate([ranking.scores for ranking in rankings]), kind="stable")
    precisions = []
    for threshold in IOU_THRESHOLDS:
        verdicts = np.concatenate([_judge(ranking, threshold) for ranking in rankings])[order]
        ranks_of_hits = 1 + np.flatnonzero(verdicts[verdicts != IGNORED] == RIGHT)
        hits = 1 + np.arange(len(ranks_of_hits))
        envelope = np.maximum.accumulate((hits / ranks_of_hits)[::-1])[::-1]
        reached = np.searchsorted(hits / objects, _RECALLS)
        precisions.append(float(np.append(envelope, 0)[reached].mean()))
    return precisions


def _judge(ranking: Ranking, threshold: float) -> Ints:
    """Each detection in turn takes the free object that it overlaps most; of equals, the last."""
    found, truth, values = ranking.overlaps
    close = values >= threshold
    verdicts = np.full(len(ranking.scores), WRONG)
    verdicts[found[close & ranking.ignore[truth]]] = IGNORED
    order = np.lexsort((-truth, -values, found))
    order = order[(close & ~ranking.ignore[truth])[order]]
    taken = set()
    for detection, target in zip(found[order].tolist(), truth[order].tolist(), strict=True):
        if target not in taken and verdicts[detection] != RIGHT:
            taken.add(target)
            verdicts[detection] = RIGHT
    return verdicts
