"""The bootstrap loop: cut positives, then learn from false alarms until they run out."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from partwise.core.arrays import Doubles, Floats
from partwise.core.dataset import Sample
from partwise.core.errors import PictureError, require
from partwise.core.workers import parallel_map
from partwise.scanners.patches.cascade_training import StagePlan, add_stage
from partwise.scanners.patches.haar import contrasts
from partwise.scanners.patches.patch_examples import Miner, jitter, read_grey, warp_patches
from partwise.scanners.patches.patch_view import PatchClassifier, Patches, PatchView

OPENCV_CONTRAST = 10.0
_FIRST_TREES, _GROWTH = 3, 2.0
_MISS, _LEAST_KEEP = 0.002, 0.12
_PAPER_MISS, _PAPER_STAGES, _PAPER_TREES = 0.004, 30, 200
_GATE_STAGES, _GATE_KEEP, _GATE_MISS = 4, 0.22, 0.012
_LEAST_STAGES, _ROUNDS = 3, 4
_MINING_FLOOR, _REPORTING_FLOOR = -2.0, -4.0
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
        self.recipe, self.jobs, self.rng = recipe, jobs, np.random.default_rng(recipe.seed)
        self.miner, self.count = Miner(samples, name, jobs), sum(map(len, objects))
        # Examples of each kind: few objects cannot be made into many different windows.
        self.quota = int(np.clip(250 * math.sqrt(self.count), 1000, 20_000))
        self.positives = self._cut_positives(view, samples, objects)
        require(len(self.positives), f"The pictures that show {name} cannot be read.")
        least = np.percentile(contrasts(self.positives[::7].astype(np.float32)), 1) / 2
        self.view = replace(view, least_contrast=float(np.clip(least, 0.5, OPENCV_CONTRAST)))

    def run(self) -> tuple[PatchView, str]:
        """The trained view, and why mining stopped."""
        learn = self.recipe.learn
        if learn and self.recipe.gate:
            self._grow_cascade(_GATE_STAGES)
        reason = self._bootstrap(learn) if learn else self._grow_cascade(_PAPER_STAGES)
        scores = self.view.judge(self.positives[:: len(self.positives) // 2000 + 1])
        top = float(np.median(scores[np.isfinite(scores)])) if np.isfinite(scores).any() else 0.0
        thresholds = self.view.cascade.stage_thresholds
        bottom = _REPORTING_FLOOR if learn else float(thresholds[-1:].sum())
        unit = max((top - bottom) / 2, 1e-3)
        floor = bottom if learn else -math.inf
        return replace(self.view, floor=floor, zero=bottom + unit, unit=unit), reason

    def _cut_positives(
        self, view: PatchView, samples: Sequence[Sample], objects: Sequence[Doubles]
    ) -> Patches:
        copies, share = 2 * math.ceil(0.6 * self.quota / self.count), self.quota / self.count
        size = view.cascade.size

        def cut(number: int) -> Patches:
            rng = np.random.default_rng([self.recipe.seed, number])
            boxes = objects[number][rng.random(len(objects[number])) < share]
            strength = 0 if self.recipe.paper and copies == 2 else 1
            matrices = jitter(
                view, np.repeat(boxes, copies, axis=0), self.recipe.mirror, strength, rng
            )
            try:
                return warp_patches(read_grey(samples[number]), matrices, size)
            except PictureError:
                return np.empty((0, size[1], size[0]), np.uint8)

        numbers = [number for number, own in enumerate(objects) if len(own)]
        return np.concatenate(list(parallel_map(cut, numbers, self.jobs, "Cutting the objects")))

    def _spare_negatives(self, mined: int) -> Patches:
        """Misplaced objects, the more the less room the pictures have for a background."""
        count, (_, height, width) = 50 + (self.quota - mined) // 2, self.positives.shape
        turn, zoom = np.exp(2j * np.pi * self.rng.random(count)), self.rng.uniform(-1, 1, count)
        # Too far to be the object, whether by the shift or by the size.
        shift = turn * np.sqrt(1 - zoom**2) * self.rng.uniform(0.5, 0.8, count)
        rows, columns = (
            (np.outer(2.5**zoom, np.arange(side) - side / 2) + side * (0.5 + move[:, None]))
            .astype(int)
            .clip(0, side - 1)
            for side, move in ((height, shift.imag), (width, shift.real))
        )
        picks = self.rng.integers(len(self.positives), size=(count, 1, 1))
        return self.positives[picks, rows[:, :, None], columns[:, None]]

    def _grow_cascade(self, stages: int) -> str:
        paper, cascade = (
            self.recipe.paper,
            replace(self.view.cascade, cumulative=not self.recipe.paper),
        )
        limit = self.recipe.trees or math.ceil(30 + 18 * math.sqrt(self.count))
        limit = self.recipe.trees or 5000 if paper else limit
        negatives = self.positives[:0]
        for stage in range(stages):
            fresh, supply = self.miner.mine(
                self.view, self.quota, self.rng, f"Mining, stage {stage + 1}"
            )
            if stage >= _LEAST_STAGES and len(fresh) < _SCARCE * self.quota:
                return f"after {stage} stages, since the pictures hold almost no more false alarms"
            older = negatives if stage else self._spare_negatives(len(fresh))
            negatives = np.concatenate([fresh, older])
            negatives = negatives[np.isfinite(cascade.judge(negatives))][: 3 * self.quota // 2]
            if not len(negatives):
                return f"after {stage} stages, since the pictures hold no more false alarms"
            positives = self.positives[np.isfinite(cascade.judge(self.positives))]
            trees = _PAPER_TREES if paper else round(_FIRST_TREES * _GROWTH**stage)
            left = limit - len(cascade.tree_ends)
            # Rejecting faster than the pictures can supply negatives would starve the next stage.
            keep = float(np.clip(self.quota / max(supply, 1), _LEAST_KEEP, 0.9))
            plan = StagePlan(
                trees=left if left < 1.5 * trees else trees,
                miss=_PAPER_MISS if paper else _GATE_MISS if self.recipe.learn else _MISS,
                keep=0 if paper else max(keep, _GATE_KEEP) if self.recipe.learn else keep,
                depth=self.recipe.depth if stage > 1 and not self.recipe.learn else 1,
                paper=paper,
            )
            cascade = add_stage(cascade, positives, negatives, plan, self.rng, self.jobs)
            self.view = replace(self.view, cascade=cascade)
            if len(cascade.tree_ends) >= limit:
                return f"after {stage + 1} stages, at the limit of {limit} trees"
        return f"at the limit of {stages} stages"

    def _bootstrap(self, learn: Learn) -> str:
        negatives = self.positives[:0]
        for number in range(_ROUNDS):
            quota = self.quota // 2 if number else self.quota
            fresh, _ = self.miner.mine(self.view, quota, self.rng, f"Mining, round {number + 1}")
            if number and len(fresh) < _SCARCE * self.quota:
                return f"after {number} rounds, since the pictures hold almost no more false alarms"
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
    rows = np.concatenate(
        [describe(own) for own in np.split(windows, range(4096, len(windows), 4096))]
    )
    return rows, (np.arange(len(windows)) < len(positives)).astype(np.float32)[:, None]
