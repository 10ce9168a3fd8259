"""Where each word was seen on the training objects."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from partwise.core.arrays import Bools, Floats
from partwise.core.errors import require
from partwise.core.schema import Shape
from partwise.search.voting import SortedTable, VoteTable
from partwise.stages.outline.back_projection import PATCH_SIDE

PLANE_STEP = 2 ** (1 / 3)  # between the object sizes of neighbouring planes
CELLS_A_SIDE = 10  # an object's side is the root of its area


def in_planes(ratio: Any) -> Any:
    return np.log(ratio) / math.log(PLANE_STEP)


class OccurrenceTables(NamedTuple):
    """The same occurrences for three uses. An entry's origin is its occurrence."""

    binned: VoteTable  # for the accumulator, whose bins grow with each plane
    exact: SortedTable  # for mean shift
    relative: SortedTable  # for outlining a known box, with offsets as shares of its sides

    def without(self, silenced: Bools) -> "OccurrenceTables":
        return OccurrenceTables(
            self.binned.without(silenced),
            self.exact.without(silenced),
            self.relative.without(silenced),
        )


@dataclass(frozen=True, eq=False)
class Occurrences:
    """One class's training features (sites), and the words that each one activated.

    Attributes
    ----------
    offsets : from the feature to the object's centre, in feature sizes
    relative : the same, in the object's width and height
    planes : from the feature's size to the object's
    aspects : the log of the object's width over its height
    poses : an index into the model's poses, or -1
    patches : the object's mask under the feature
    words, sites, chances : each occurrence's word, its site, and ``p(site | word)``
    word_weights : how much each word's votes count
    """

    offsets: Annotated[Floats, Shape("sites", 2)]
    relative: Annotated[Floats, Shape("sites", 2)]
    planes: Annotated[Floats, Shape("sites", least=-50, below=50)]
    aspects: Annotated[Floats, Shape("sites", least=-10, below=10)]
    poses: Annotated[NDArray[np.int32], Shape("sites", least=-1, below="poses")]
    patches: Annotated[NDArray[np.uint8], Shape("sites", PATCH_SIDE, PATCH_SIDE)]
    words: Annotated[NDArray[np.int32], Shape("occurrences", least=0, below="words")]
    sites: Annotated[NDArray[np.int32], Shape("occurrences", least=0, below="sites")]
    chances: Annotated[Floats, Shape("occurrences", least=0, below=2)]
    word_weights: Annotated[Floats, Shape("words", least=0, below=1e9)]

    def check(self) -> None:
        require(len(self.words), "a class has no occurrences")

    @cached_property
    def tables(self) -> OccurrenceTables:
        keys = self.words, len(self.word_weights)
        offsets = self.offsets[self.sites]
        weights = self.chances * self.word_weights[self.words]
        planes = self.planes[self.sites]
        rounded = np.round(planes)
        return OccurrenceTables(
            VoteTable.build(*keys, offsets, rounded, weights, PLANE_STEP**-rounded),
            SortedTable.build(*keys, offsets, planes, weights),
            SortedTable.build(*keys, self.relative[self.sites], planes, weights),
        )

    @cached_property
    def entry_aspects(self) -> Floats:
        return self.aspects[self.sites]
