"""Where each word was seen on the training objects."""

from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from partwise.core.arrays import Bools, Floats
from partwise.core.errors import require
from partwise.core.model_file import ModelFile
from partwise.methods.ism.geometry import PLANE_STEP
from partwise.search.voting import SortedTable, VoteTable
from partwise.stages.outline.back_projection import PATCH_SIDE


class Tables(NamedTuple):
    """The same occurrences for three uses. An entry's origin is its occurrence."""

    binned: VoteTable  # for the accumulator, whose bins grow with each plane
    exact: SortedTable  # for mean shift
    relative: SortedTable  # for outlining a known box, with offsets as shares of its sides

    def without(self, silenced: Bools) -> "Tables":
        exact, relative = (
            own._replace(table=own.table.without(silenced)) for own in (self.exact, self.relative)
        )
        return Tables(self.binned.without(silenced), exact, relative)


@dataclass(frozen=True, eq=False)
class Occurrences:
    """One class's training features (sites), and the words that each one activated.

    Attributes
    ----------
    offsets : (sites, 2) from the feature to the object's centre, in feature sizes
    relative : (sites, 2) the same, in the object's width and height
    planes : (sites,) from the feature's size to the object's
    aspects : (sites,) the log of the object's width over its height
    poses : (sites,) an index into the model's poses, or -1
    patches : (sites, 8, 8) the object's mask under the feature
    words, sites, chances : (occurrences,) the word, its site, and ``p(site | word)``
    word_weights : (words,) how much each word's votes count
    """

    offsets: Floats
    relative: Floats
    planes: Floats
    aspects: Floats
    poses: NDArray[np.int32]
    patches: NDArray[np.uint8]
    words: NDArray[np.int32]
    sites: NDArray[np.int32]
    chances: Floats
    word_weights: Floats

    @cached_property
    def tables(self) -> Tables:
        words, count, sites = self.words, len(self.word_weights), self.sites
        weighted, planes = self.chances * self.word_weights[words], self.planes[sites]
        rounded = np.round(planes)
        return Tables(
            VoteTable.build(
                words, count, self.offsets[sites], rounded, weighted, PLANE_STEP**-rounded
            ),
            SortedTable.build(words, count, self.offsets[sites], planes, weighted),
            SortedTable.build(words, count, self.relative[sites], planes, weighted),
        )

    @cached_property
    def entry_aspects(self) -> Floats:
        return self.aspects[self.sites]

    def arrays(self, prefix: str) -> dict[str, NDArray[Any]]:
        return {f"{prefix}.{column.name}": getattr(self, column.name) for column in fields(self)}

    @classmethod
    def from_file(cls, file: ModelFile, prefix: str, words: int, poses: int) -> Self:
        sites, count = (len(file.arrays[f"{prefix}.{name}"]) for name in ("planes", "words"))
        layout: dict[str, tuple[Any, ...]] = {
            "offsets": (np.float32, sites, 2),
            "relative": (np.float32, sites, 2),
            "planes": (np.float32, sites),
            "aspects": (np.float32, sites),
            "poses": (np.int32, sites),
            "patches": (np.uint8, sites, PATCH_SIDE, PATCH_SIDE),
            "words": (np.int32, count),
            "sites": (np.int32, count),
            "chances": (np.float32, count),
            "word_weights": (np.float32, words),
        }
        arrays = {name: file.array(f"{prefix}.{name}", *kind) for name, kind in layout.items()}
        ranges = {
            "words": (0, words),
            "sites": (0, sites),
            "poses": (-1, poses),
            "planes": (-50, 50),
            "aspects": (-10, 10),
            "chances": (0, 2),
            "word_weights": (0, 1e9),
        }
        for name, (low, high) in ranges.items():
            inside = arrays[name].size and low <= arrays[name].min() and arrays[name].max() < high
            require(inside, f"{prefix}.{name} points outside its range")
        return cls(**arrays)
