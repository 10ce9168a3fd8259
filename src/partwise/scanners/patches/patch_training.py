"""The bootstrap loop: cut positives, then learn from false positives until they run out."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from partwise.core.arrays import Doubles, Floats, Ints
from partwise.core.dataset import Sample
from partwise.core.workers import parallel_map
from partwise.scanners.patches.cascade_training import StagePlan, add_stage
from partwise.scanners.patches.haar import contrasts
from partwise.scanners.patches.patch_examples import PatchMiner, jitter, read_grey, warp_patches
from partwise.scanners.patches.patch_view import PatchClassifier, Patches, PatchView, batches

OPENCV_CONTRAST = 10.0  # the standard deviation up to which OpenCV passes over a window
_FIRST_TREES = 3  # in the first stage; each later one has twice as many
_MISS = 0.002  # of the positives, that a stage may lose
_LEAST_KEEP = 0.12  # of the negatives, that a stage keeps
_LEAST_STAGES = 3  # even if negatives are scarce
_MAX_STAGES = 30
_PAPER_MISS = 0.004  # as _MISS, in the published recipe
_PAPER_TREES = 200  # in one of its stages
_PAPER_LIMIT = 5000  # trees in all of them
_GATE_STAGES = 4  # before a classifier
_GATE_KEEP = 0.22  # as _LEAST_KEEP, in a gate
_GATE_MISS = 0.012  # as _MISS, in a gate
_ROUNDS = 4  # of mining for a classifier
_MINING_FLOOR = -2.0  # a classifier's score, above which a negative is hard
_REPORTING_FLOOR = -4.0  # and above which a window is a candidate
_SCARCE = 0.01  # of the quota

# Given the positives, the negatives, the classifier so far and a random generator.
Learn = Callable[[Patches, Patches, PatchClassifier | None, np.random.Generator], PatchClassifier]


@dataclass(frozen=True, kw_only=True)
class PatchRecipe:
    """With ``learn``, the cascade is only a short gate before that classifier, or none at all."""

    mirror: bool
    seed: int
    learn: Learn | None = None
    gate: bool = True
    paper: bool = False
    depth: int = 2
    trees: int | None = None


class ViewTrainer:
    """One view's training. ``objects`` has the view's boxes in each sample."""

    def __init__(
        self,
        view: PatchView,
        name: str,
        samples: Sequence[Sample],
        objects: Sequence[Doubles],
        recipe: PatchRecipe,
        jobs: int | None,
    ) -> None:
        self.recipe = recipe
        self.jobs = jobs
        self.rng = np.random.default_rng(recipe.seed)
        self.miner = PatchMiner(samples, name, jobs)
        self.count = sum(map(len, objects))
        # Examples of each kind: few objects cannot be made into many different windows.
        self.quota = int(np.clip(250 * math.sqrt(self.count), 1000, 20_000))
        self.positives = self._cut_positives(view, samples, objects)
        least = np.percentile(contrasts(self.positives[::7].astype(np.float32)), 1) / 2
        self.view = replace(view, least_contrast=float(np.clip(least, 0.5, OPENCV_CONTRAST)))

    def run(self) -> tuple[PatchView, str]:
        """The trained view, and why mining stopped."""
        learn = self.recipe.learn
        if learn and self.recipe.gate:
            self._grow_cascade(_GATE_STAGES)
        reason = self._bootstrap(learn) if learn else self._grow_cascade(_MAX_STAGES)
        scores = self.view.judge(self.positives[:: len(self.positives) // 2000 + 1])
        top = float(np.median(scores[np.isfinite(scores)])) if np.isfinite(scores).any() else 0.0
        thresholds = self.view.cascade.stage_thresholds
        bottom = _REPORTING_FLOOR if learn else float(thresholds[-1:].sum())
        unit = max((top - bottom) / 2, 1e-3)
        floor = bottom if learn else None
        return replace(self.view, floor=floor, zero=bottom + unit, unit=unit), reason

    def _cut_positives(
        self, view: PatchView, samples: Sequence[Sample], objects: Sequence[Doubles]
    ) -> Patches:
        copies = 2 * math.ceil(0.6 * self.quota / self.count)
        share = self.quota / self.count
        strength = 0 if self.recipe.paper and copies == 2 else 1

        def cut(number: int) -> Patches:
            rng = np.random.default_rng([self.recipe.seed, number])
            boxes = objects[number][rng.random(len(objects[number])) < share]
            matrices = jitter(view, boxes.repeat(copies, axis=0), self.recipe.mirror, strength, rng)
            return warp_patches(read_grey(samples[number]), matrices, view.cascade.size)

        numbers = [number for number, boxes in enumerate(objects) if len(boxes)]
        return np.concatenate(list(parallel_map(cut, numbers, self.jobs, "Cutting the objects")))

    def _spare_negatives(self, mined: int) -> Patches:
        """Misplaced objects, the more the less room the pictures have for a background."""
        _, height, width = self.positives.shape
        count = 50 + (self.quota - mined) // 2
        turn = np.exp(2j * np.pi * self.rng.random(count))
        zoom = self.rng.uniform(-1, 1, count)
        # Too far to be the object, whether by the shift or by the size.
        shift = turn * np.sqrt(1 - zoom**2) * self.rng.uniform(0.5, 0.8, count)

        def indices(side: int, shifts: Doubles) -> Ints:
            middles = side * (0.5 + shifts[:, None])
            places = np.outer(2.5**zoom, np.arange(side) - side / 2) + middles
            return places.astype(int).clip(0, side - 1)

        rows, columns = indices(height, shift.imag), indices(width, shift.real)
        picks = self.rng.integers(len(self.positives), size=(count, 1, 1))
        return self.positives[picks, rows[:, :, None], columns[:, None]]

    def _grow_cascade(self, stages: int) -> str:
        cascade = replace(self.view.cascade, cumulative=not self.recipe.paper)
        usual = _PAPER_LIMIT if self.recipe.paper else math.ceil(30 + 18 * math.sqrt(self.count))
        limit = self.recipe.trees or usual
        negatives = self.positives[:0]
        for stage in range(stages):
            fresh, supply = self.miner.mine(
                self.view, self.quota, self.rng, f"Mining, stage {stage + 1}"
            )
            if stage >= _LEAST_STAGES and len(fresh) < _SCARCE * self.quota:
                return f"after {stage} stages, since almost no false positives are left"
            older = negatives if stage else self._spare_negatives(len(fresh))
            negatives = np.concatenate([fresh, older])
            negatives = negatives[np.isfinite(cascade.judge(negatives))][: 3 * self.quota // 2]
            if not len(negatives):
                return f"after {stage} stages, since no false positives are left"
            positives = self.positives[np.isfinite(cascade.judge(self.positives))]
            plan = self._plan(stage, limit - len(cascade.tree_ends), supply)
            cascade = add_stage(cascade, positives, negatives, plan, self.rng, self.jobs)
            self.view = replace(self.view, cascade=cascade)
            if len(cascade.tree_ends) >= limit:
                return f"after {stage + 1} stages, at the limit of {limit} trees"
        return f"at the limit of {stages} stages"

    def _plan(self, stage: int, trees_left: int, supply: float) -> StagePlan:
        trees = _PAPER_TREES if self.recipe.paper else _FIRST_TREES * 2**stage
        trees = trees_left if trees_left < 1.5 * trees else trees
        if self.recipe.paper:
            return StagePlan(trees=trees, miss=_PAPER_MISS, keep=0, paper=True)
        # Rejecting faster than the pictures can supply negatives would starve the next stage.
        keep = float(np.clip(self.quota / max(supply, 1), _LEAST_KEEP, 0.9))
        if self.recipe.learn:
            return StagePlan(trees=trees, miss=_GATE_MISS, keep=max(keep, _GATE_KEEP))
        depth = self.recipe.depth if stage > 1 else 1
        return StagePlan(trees=trees, miss=_MISS, keep=keep, depth=depth)

    def _bootstrap(self, learn: Learn) -> str:
        negatives = self.positives[:0]
        for number in range(_ROUNDS):
            quota = self.quota // 2 if number else self.quota
            fresh, _ = self.miner.mine(self.view, quota, self.rng, f"Mining, round {number + 1}")
            if number and len(fresh) < _SCARCE * self.quota:
                return f"after {number} rounds, since almost no false positives are left"
            older = negatives if number else self._spare_negatives(len(fresh))
            negatives = np.concatenate([older, fresh])
            classifier = learn(self.positives, negatives, self.view.classifier, self.rng)
            self.view = replace(self.view, classifier=classifier, floor=_MINING_FLOOR)
        return f"at the limit of {_ROUNDS} rounds"


def labelled_rows(
    describe: Callable[[Patches], NDArray[Any]], positives: Patches, negatives: Patches
) -> tuple[NDArray[Any], Floats]:
    """The windows' descriptions, the positives first, and a column of 1 and 0."""
    windows = np.concatenate([positives, negatives])
    rows = np.concatenate([describe(batch) for batch in batches(windows, 4096)])
    return rows, (np.arange(len(windows)) < len(positives)).astype(np.float32)[:, None]
