"""Linear SVMs for each class against the rest, and the choice of their cost."""

import numpy as np
from scipy.special import log_softmax

from partwise.core.arrays import Bools, Doubles, Floats, Ints
from partwise.core.lanes import LANES
from partwise.core.workers import parallel_map
from partwise.learn.svm import fit_svm

USUAL_SHARPNESS = 4.0  # logits for each unit of an SVM's score
_SHARPNESSES = np.geomspace(1, 16, 25)  # that cross-validation tries
_COSTS = (3.0, 16.0, 80.0)  # that cross-validation tries
_FOLDS = 3
_BIAS_SCALE = 0.1  # of the points' mean squared length


class OneAgainstRest:
    """``numbers`` gives each point's class. Each solution starts from the one before."""

    def __init__(self, points: Floats, numbers: Ints, jobs: int | None) -> None:
        spare = -points.shape[1] % LANES
        padded = np.pad(points, ((0, 0), (0, spare))) if spare else points
        self.points = np.require(padded, requirements=["C", "W"])
        self.numbers = numbers
        self.jobs = jobs
        self.counts = np.bincount(numbers)
        self.centre = self.points.mean(axis=0)
        self.scale = float(np.einsum("ij,ij->", points, points)) / len(points) + 1e-12
        self.alphas = np.zeros((len(self.counts), len(points)))

    def solve(self, cost: float, chosen: Bools) -> tuple[Floats, Doubles]:
        """``f(x) = sum_i duals[i] k(x_i, x) + bias``, with a column of duals for each class."""
        costs = chosen * cost / self.scale * self.counts.mean() / self.counts[self.numbers]

        def solve_class(number: int) -> tuple[Doubles, float]:
            signs = np.where(self.numbers == number, 1.0, -1.0)
            alphas = self.alphas[number]
            _, bias = fit_svm(
                self.points, signs, costs, alphas, self.centre, bias_scale=_BIAS_SCALE * self.scale
            )
            return alphas * signs - np.mean(alphas * signs), bias

        solutions = parallel_map(solve_class, range(len(self.counts)), self.jobs, "Training")
        duals, biases = zip(*solutions, strict=True)
        return np.array(duals, np.float32).T, np.array(biases)

    def cross_validate(self) -> tuple[float, float]:
        """The cost with the best mean accuracy of the classes, and the factor for its softmax."""
        ranks = np.argsort(np.argsort(self.numbers, kind="stable"))
        can_hold_out = self.counts[self.numbers] > 1  # a class's only picture stays
        folds = np.where(can_hold_out, ranks % _FOLDS, -1)
        scores = np.zeros((len(_COSTS), len(folds), len(self.counts)))
        for fold in range(_FOLDS):
            held_out = folds == fold
            for number, cost in enumerate(_COSTS):
                duals, biases = self.solve(cost, ~held_out)
                scores[number, held_out] = self.points[held_out] @ (self.points.T @ duals) + biases
        truth = self.numbers[can_hold_out]
        scores = scores[:, can_hold_out]
        accuracies = (scores.argmax(axis=2) == truth) @ (1 / self.counts[truth])
        best = int(np.argmax(accuracies + 1e-9 * np.arange(len(_COSTS))))  # ties go to the last
        return _COSTS[best], _likeliest_sharpness(scores[best], truth)


def _likeliest_sharpness(scores: Doubles, truth: Ints) -> float:
    def log_posterior(sharpness: float) -> float:
        log_chances = log_softmax(sharpness * scores, axis=1)[np.arange(len(truth)), truth]
        return float(log_chances.sum() - np.log(sharpness / USUAL_SHARPNESS) ** 2)

    return float(max(_SHARPNESSES, key=log_posterior))
