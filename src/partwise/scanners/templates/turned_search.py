"""A search over many angles that turns the filters, and not the picture.

One upright pyramid is scanned with a turned copy of each template for each angle. Such a copy is
only a likeness, so it serves as a screen: where it has a peak, the picture itself is turned in a
small window, and the true template gives the score.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from partwise.core.arrays import Doubles, Ints
from partwise.core.boxes import around, centres, rotation, sizes
from partwise.core.workers import parallel_map
from partwise.detect.candidates import Candidates
from partwise.detect.options import SearchOptions, SoughtSizes
from partwise.detect.reach import tail_passes
from partwise.detect.region import mostly_inside
from partwise.detect.scan import regress_boxes, scan
from partwise.features.dense import FeatureSpace
from partwise.imaging.octaves import Octaves
from partwise.search import fourier
from partwise.search.filter_bank import FilterBank, Template, recent_bank
from partwise.search.suppression import assign_to_winners

_LEAST_TURNS = 4  # with fewer, turning the picture costs no more
_MOST_FILTERS = 1024  # whose spectra take about 170 MB
_SCREEN_STEP = 2 ** (1 / 4)  # between its levels, unless the search's own is coarser
_SCREEN_FLOOR = -1.0  # an SVM's margin
_SCREEN_LOSS = 0.2  # by which a turned copy may score below its template
_SAME_OBJECT_IOU = 0.4  # of two peaks of the screen
_PEAKS_AN_OBJECT = 20  # the best angles, levels and templates, which are all tried
_LEAST_OBJECTS = 16  # that are tried at first
_CELLS_AN_OBJECT = 1000  # of the pyramid, for each further one
_BATCH = 64  # windows


def can_turn_filters(bank: FilterBank, turns: Doubles) -> bool:
    fits = np.hypot(*bank.shapes.T).max() <= fourier.MAX_SIDE
    is_worthwhile = len(turns) >= _LEAST_TURNS and len(turns) * len(bank.shapes) <= _MOST_FILTERS
    return bool(
        fits and is_worthwhile and not bank.exact and hasattr(bank.space.extractor, "turned")
    )


def turn_template(template: Template, space: FeatureSpace, angle: float) -> Template:
    """The filter for objects at an angle. Its box keeps its size, about the new window's centre."""
    turn = rotation(angle)
    extent = np.array(template.shape[::-1])
    columns, rows = np.ceil(extent @ np.abs(turn) - 0.5).astype(int).tolist()
    middle = np.array([columns, rows]) / 2
    cells = np.stack(np.meshgrid(np.arange(columns), np.arange(rows)), axis=-1) + 0.5
    sources = (cells - middle) @ turn + centres(template.box) - 0.5
    # Interpolation by sinc keeps a filter's sum and its sharpness.
    across, down = (np.sinc(sources[..., [axis]] - np.arange(extent[axis])) for axis in (0, 1))
    shares = (down[..., :, None] * across[..., None, :]).reshape(rows, columns, -1)
    extractor: Any = space.extractor
    upright = extractor.turned(template.weights, angle).reshape(-1, space.depth)
    share_outside = max(np.divide(template.overhang, template.shape))
    over_y, over_x = (min(round(share_outside * side), side - 1) for side in (rows, columns))
    return replace(
        template,
        weights=shares.astype(np.float32) @ upright,
        box=around(middle, sizes(template.box)),
        overhang=(over_y, over_x),
        regression=None,
    )


def _screen(bank: FilterBank, turns: tuple[float, ...], sought: SoughtSizes) -> FilterBank:
    turned = [turn_template(one, bank.space, angle) for one in bank.templates for angle in turns]
    step = max(_SCREEN_STEP, bank.scale_step)
    return FilterBank(turned, bank.space, step, sought.min_size, sought.max_size)


class TurnedSearch:
    """``bank`` holds the true templates, and ``plausible`` a raw score for each class."""

    def __init__(self, bank: FilterBank, search: SearchOptions, plausible: Sequence[float]) -> None:
        self._bank = bank
        self._turns = search.turns
        self._jobs = search.jobs
        self._plausible = np.array(plausible)
        self._screen = recent_bank(_screen, bank, tuple(self._turns.tolist()), search.sought)

    def propose(self, picture: Octaves, floors: Doubles) -> Candidates:
        """Try the screen's objects best first, for as long as the last of them are plausible."""
        pyramid = self._screen.pyramid(picture)
        lowest = np.maximum(floors - _SCREEN_LOSS, _SCREEN_FLOOR)
        peaks = scan(pyramid, self._screen, lowest[self._screen.labels], self._jobs)
        numbers, turns = np.divmod(peaks.column("sources"), len(self._turns))
        peaks = replace(peaks, sources=numbers, angles=self._turns[turns])
        objects, ranks = _group_by_object(peaks)
        cells = sum(tile.rows * tile.columns for tile in pyramid.tiles)
        start, stop = 0, _LEAST_OBJECTS + cells // _CELLS_AN_OBJECT
        groups = []
        while True:
            rows = np.flatnonzero(
                (start <= objects) & (objects < stop) & (ranks < _PEAKS_AN_OBJECT)
            )
            found, origins = self._verify(picture, peaks[rows])
            groups.append(found[found.scores > floors[found.labels]])
            passing = origins[found.scores > self._plausible[found.labels]]
            if not tail_passes(np.isin(np.arange(start, stop), objects[rows[passing]])):
                return mostly_inside(Candidates.join(groups), picture.size)
            start, stop = stop, 2 * stop

    def _verify(self, picture: Octaves, peaks: Candidates) -> tuple[Candidates, Ints]:
        """The true scores on both sides of each peak's level, and the peak that led to each."""
        spread = self._screen.scale_step ** (1 / 4)
        zooms = [1 / spread, spread] if self._screen.scale_step > self._bank.scale_step else [1.0]
        origins = np.repeat(np.argsort(peaks.column("sources"), kind="stable"), len(zooms))
        windows = peaks[origins]
        extents = sizes(windows.boxes) * np.resize(zooms, len(origins))[:, None]
        windows = replace(windows, boxes=around(centres(windows.boxes), extents))
        changes = np.flatnonzero(np.diff(windows.column("sources"))) + 1
        starts = sorted({*changes.tolist(), *range(0, len(origins), _BATCH)})
        batches = [windows[rows] for rows in np.split(np.arange(len(origins)), starts)[1:]]
        judged = list(parallel_map(lambda batch: self._judge(picture, batch), batches, self._jobs))
        order = np.argsort(-np.concatenate([[], *(one.scores for one in judged)]), kind="stable")
        return Candidates.join(judged), origins[order]

    def _judge(self, picture: Octaves, windows: Candidates) -> Candidates:
        """All are of one template."""
        bank = self._bank
        number = int(windows.column("sources")[0])
        box = bank.boxes[number]
        cell_sizes = sizes(windows.boxes)[:, 1] / sizes(box)[1]
        linear = rotation(windows.turns) * cell_sizes[:, None, None]
        corners = centres(windows.boxes) - linear @ centres(box)
        matrices = np.concatenate([linear, corners[..., None]], axis=2)
        matrices, scores, details = bank.judge_windows(picture, number, matrices)
        details[np.isinf(scores)] = 0

        def in_picture(cells: Any) -> Doubles:
            middles = np.einsum("nij,nkj->nki", linear, centres(cells)) + matrices[:, None, :, 2]
            return around(middles, sizes(cells) * cell_sizes[:, None, None])

        offsets = details[:, :4] + bank.offset_biases[number]
        boxes = in_picture(regress_boxes(np.tile(box, (len(scores), 1)), offsets)[:, None])[:, 0]
        parts = in_picture(details[:, 4:].reshape(len(scores), bank.part_count, 4))
        return Candidates(
            boxes,
            scores.astype(np.float64),
            windows.labels,
            angles=windows.angles,
            sources=windows.sources,
            parts=parts if bank.part_count else None,
        )


def _group_by_object(peaks: Candidates) -> tuple[Ints, Ints]:
    """For peaks that come best first: each one's object, numbered likewise, and its rank there."""
    winners, _ = assign_to_winners(peaks.boxes, _SAME_OBJECT_IOU, 1, peaks.labels, peaks.turns)
    _, objects, counts = np.unique(winners, return_inverse=True, return_counts=True)
    firsts = np.repeat(np.cumsum(counts) - counts, counts)
    ranks = np.empty_like(objects)
    ranks[np.argsort(objects, kind="stable")] = np.arange(len(objects)) - firsts
    return objects, ranks
