"""The roots as a detector by themselves, which then decide where parts are ever placed."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from partwise.core.arrays import Doubles, Ints
from partwise.core.boxes import centres
from partwise.core.dataset import Sample
from partwise.core.workers import parallel_map
from partwise.detect.candidates import Candidates
from partwise.detect.scan import gather_hits, scan
from partwise.evaluate.matching import WRONG
from partwise.features.pyramid import Pyramid
from partwise.imaging.peaks import find_peaks
from partwise.methods.dpm.latent import LATENT_FLOOR, ChosenWindows, choose_windows
from partwise.scanners.templates.bootstrap import MINING_FLOOR
from partwise.scanners.templates.scanned import ScannedPicture
from partwise.scanners.templates.template_training import TemplateTrainer
from partwise.search.filter_bank import FilterBank
from partwise.training.calibration import Trial

_FLOOR_RANGE = (-1.0, -0.85)  # of the floor that the objects alone ask for
_FLOOR_PERCENTILE = 1  # of the objects' held-out scores
_FLOOR_MARGIN = 0.15  # below that percentile
# The false positives that a floor lets through. Parts could not make such a list much better.
_FALSE_AN_OBJECT = 10
_FALSE_A_PICTURE = 10
_HIGHEST_FLOOR = -0.5


class RootHits(NamedTuple):
    """What roots that had not seen a picture found in it."""

    windows: list[ChosenWindows]  # on the objects of each class
    places: Ints
    scores: Doubles


class RootTrainer(TemplateTrainer):
    """Keeps the ``hits`` of its last round, so that training the parts needs few scans."""

    borrow = True
    hits: list[RootHits]

    def _mine_held_out(
        self, banks: list[FilterBank], judge: Callable[[ScannedPicture], list[Trial]]
    ) -> list[list[Trial]]:
        classes, borrow = self.classes, self.borrow

        def examine(scanned: ScannedPicture) -> tuple[list[Trial], RootHits]:
            windows = [choose_windows(scanned, name, borrow) for name in classes]
            usable = scanned.hits[scanned.hits.scores > _FLOOR_RANGE[0]]
            hits = RootHits(windows, usable.column("places"), usable.scores)
            return judge(scanned), hits

        title = "Mining and placing the objects"
        scanner = self._scanner_with(banks, partial(_scan_deeper_on_objects, self.samples))
        reports = self._mine(self.pictures, scanner, title, examine).reports
        self.hits = [hits for _, hits in reports]
        return [trials for trials, _ in reports]

    def places_above(self, floors: Doubles) -> list[Ints]:
        """For each picture: the peaks of the trained roots, and of those that had not seen it.

        The last round has changed the roots, and the parts must learn their new mistakes too.
        """
        bank = self.bank()

        def find(picture: int) -> Ints:
            trained = scan(self.pyramids.pyramid(bank, picture), bank, floors).column("places")
            _, held_out, scores = self.hits[picture]
            return np.unique(
                np.vstack([trained, held_out[scores > floors[held_out[:, 1]]]]), axis=0
            )

        return list(parallel_map(find, self.pictures, self.jobs, "Finding the roots' peaks"))

    def pruning_floor(self, label: int) -> float:
        """A little below nearly all objects of a class, unless too much else would pass."""
        scores = [score for hits in self.hits for score in hits.windows[label].object_scores]
        lowest = np.percentile(scores, _FLOOR_PERCENTILE) - _FLOOR_MARGIN if scores else -np.inf
        floor = np.clip(lowest, *_FLOOR_RANGE)
        trials = self.trials[label]
        wrong = np.sort(np.concatenate([trial.scores[trial.verdicts == WRONG] for trial in trials]))
        objects = sum(trial.objects for trial in trials)
        allowed = _FALSE_AN_OBJECT * objects + _FALSE_A_PICTURE * len(trials)
        if len(wrong) > allowed:
            floor = np.clip(wrong[-allowed], floor, _HIGHEST_FLOOR)
        return float(floor)


def _scan_deeper_on_objects(
    samples: Sequence[Sample], pyramid: Pyramid, bank: FilterBank, picture: int
) -> Candidates:
    """Above the latent floor there are peaks everywhere, but only those on objects are of use."""
    width, height = pyramid.size
    is_object = np.zeros((height, width), bool)
    for x0, y0, x1, y1 in samples[picture].boxes.clip(0).astype(int).tolist():
        is_object[y0 : y1 + 1, x0 : x1 + 1] = True
    by_tile = []
    for index, tile in enumerate(pyramid.tiles):
        grid = pyramid.grid(index)
        scores = bank.scores(tile, grid)
        peaks = find_peaks(scores, LATENT_FLOOR, tile.owned)
        numbers, rows, columns = np.unravel_index(peaks, scores.shape)
        across, down = centres(bank.boxes).T + bank.space.trim / 2
        stride = bank.space.cell / tile.scale
        x = np.clip((tile.left + columns + across[numbers]) * stride, 0, width - 1).astype(int)
        y = np.clip((tile.top + rows + down[numbers]) * stride, 0, height - 1).astype(int)
        peaks = peaks[is_object[y, x] | (scores.take(peaks) > MINING_FLOOR)]
        by_tile.append((peaks, scores.take(peaks), bank.correlator.regress(grid, peaks)))
    return gather_hits(pyramid, bank, by_tile)
