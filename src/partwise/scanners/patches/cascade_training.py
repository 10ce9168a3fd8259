"""Adding stages to a cascade, by boosting Haar-like features."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from partwise.core.arrays import Doubles
from partwise.core.workers import count_jobs
from partwise.scanners.patches.boosting import BINS, Tree, boost_once
from partwise.scanners.patches.cascade import NODE_COLUMNS, Cascade
from partwise.scanners.patches.haar import (
    ALL_KINDS,
    PAPER_KINDS,
    HaarFeatures,
    bin_features,
    normalised_integrals,
)
from partwise.scanners.patches.patch_view import Patches

_POOL = 3000  # features that are binned at once
_TRIED = 1000  # of them, for each tree
_GROUPS = 4  # of features, whatever the number of threads
_TREES_A_POOL = 32  # at the most, before new features are drawn
_RATE = 0.6  # by which each leaf is shrunk
_PAPER_FALSE_RATE = 0.4  # of the negatives, that may pass a stage


@dataclass(frozen=True, kw_only=True)
class StagePlan:
    """Grow ``trees`` trees, or in the paper's way only until enough negatives fail.

    The threshold loses at most ``miss`` of the positives, and keeps at least ``keep`` of the
    negatives.
    """

    trees: int
    miss: float
    keep: float
    depth: int = 1
    paper: bool = False


def add_stage(
    cascade: Cascade,
    positives: Patches,
    negatives: Patches,
    plan: StagePlan,
    rng: np.random.Generator,
    jobs: int | None,
) -> Cascade:
    """The examples must all pass the cascade so far."""
    size = cascade.size
    windows = np.concatenate([positives, negatives])
    positive = np.arange(len(windows)) < len(positives)
    scores = cascade.judge(windows).astype(np.float64) * cascade.cumulative
    integrals = normalised_integrals(windows)
    bins = np.empty((_POOL, integrals.shape[0] * integrals.shape[2]), np.uint8)
    groups = np.split(np.arange(_POOL), _GROUPS)
    kinds = PAPER_KINDS if plan.paper else ALL_KINDS
    grown: list[dict[str, Any]] = []
    chosen = [HaarFeatures.draw(1, size, kinds, rng).table]

    def threshold() -> float:
        kept = np.quantile(scores[~positive], 1 - plan.keep) if plan.keep else np.inf
        return min(float(np.quantile(scores[positive], plan.miss, method="lower")), kept) - 1e-3

    def done() -> bool:
        enough = plan.paper and np.mean(scores[~positive] >= threshold()) <= _PAPER_FALSE_RATE
        return bool(enough) or len(grown) >= plan.trees

    with ThreadPoolExecutor(count_jobs(jobs)) as pool:
        while not done():
            # Early trees see the most windows, so they get fresh features more often.
            if len(grown) % min(_TREES_A_POOL, 1 + len(cascade.tree_ends) // 2) == 0:
                near = HaarFeatures(np.concatenate(chosen[-100:])).varied(_POOL // 3, size, rng)
                fresh = HaarFeatures.draw(_POOL - _POOL // 3, size, kinds, rng)
                table = np.concatenate([near.table, fresh.table])

                def measure(rows: Any, table: Any = table) -> Doubles:
                    out = bins[rows[0] : rows[-1] + 1]
                    return bin_features(integrals, HaarFeatures(table[rows]), size, out, BINS)

                scales = np.concatenate(list(pool.map(measure, groups)))
            tried = np.split(np.sort(rng.permutation(_POOL)[:_TRIED]), _GROUPS)
            rate = None if plan.paper else _RATE
            tree = boost_once(bins, tried, positive, scores, plan.depth, rate, rng, pool.map)
            chosen.append(table[tree.features])
            grown.append(_nodes(tree, HaarFeatures(chosen[-1]), scales[tree.features]))
    return _extended(cascade, grown, threshold())


def _extended(cascade: Cascade, grown: list[dict[str, Any]], threshold: float) -> Cascade:
    columns: dict[str, Any] = {
        name: np.concatenate([getattr(cascade, name), *(tree[name] for tree in grown)])
        for name in NODE_COLUMNS
    }
    ends = len(cascade.rectangles) + np.cumsum([len(tree["leaves"]) for tree in grown])
    return replace(
        cascade,
        **columns,
        tree_ends=np.append(cascade.tree_ends, ends),
        stage_ends=np.append(cascade.stage_ends, len(cascade.tree_ends) + len(grown)),
        stage_thresholds=np.append(cascade.stage_thresholds, np.float32(threshold)),
    )


def _nodes(tree: Tree, features: HaarFeatures, scales: Doubles) -> dict[str, Any]:
    rectangles, weights = features.rectangles()
    children = np.zeros((len(weights), 2), np.int64)
    children[0] = (1, 2) if len(weights) > 1 else 0
    return {
        "rectangles": rectangles,
        "weights": weights,
        "tilted": np.zeros(len(weights), bool),
        "thresholds": (scales[:, 0] + scales[:, 1] * tree.cuts).astype(np.float32),
        "children": children,
        "leaves": tree.leaves.astype(np.float32),
    }
