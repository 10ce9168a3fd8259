"""The work of one round of mining in one picture. It is small enough to send to a cluster."""

from dataclasses import dataclass
from typing import NamedTuple

from partwise.core.arrays import Doubles, Floats, Ints
from partwise.detect.scan import scan
from partwise.detect.scoring import ClassRule
from partwise.scanners.templates.examples import Harvest, Wanted
from partwise.scanners.templates.recipe import Recipe
from partwise.scanners.templates.scenes import Scenes
from partwise.search.filter_bank import FilterBank
from partwise.training.calibration import Trial
from partwise.training.mining import Negative

_SCAN_FLOOR = -1.1


class Finds(NamedTuple):
    """What one picture gave: a list for each component, or for each class."""

    negatives: list[list[Negative]]
    regression_examples: list[list[tuple[Floats, Doubles]]]
    trials: list[Trial]


@dataclass(frozen=True)
class Scout:
    """Each picture has its bank and its quota of negatives, and each component one of windows.

    Classes that have ``rules`` are also judged.
    """

    scenes: Scenes
    banks: list[FilterBank]
    bank_numbers: Ints
    recipe: Recipe
    wanted: list[Wanted]
    quotas: Ints
    regression: list[int]
    rules: dict[str, ClassRule]

    def __call__(self, picture: int) -> Finds:
        bank, sample = self.banks[self.bank_numbers[picture]], self.scenes.samples[picture]
        pyramid = self.scenes.pyramid_for(bank, picture)
        hits, trials = scan(pyramid, bank, _SCAN_FLOOR), []
        harvest = Harvest(picture, sample, pyramid, bank, hits, self.recipe)
        for label, (name, rule) in enumerate(self.rules.items()):
            own = hits[bank.labels[hits.column("sources")] == label]
            trials.append(Trial.of_windows(own.boxes, own.scores, rule, sample, name, pyramid.size))
        return Finds(
            harvest.negatives(self.wanted, int(self.quotas[picture])),
            harvest.regression_examples(self.wanted, self.regression),
            trials,
        )
