"""What an optional step between a proposer and the ending can do."""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, Self

from partwise.core.arrays import Doubles
from partwise.core.dataset import Sample
from partwise.core.model_file import ModelFile
from partwise.detect.candidates import Candidates
from partwise.detect.options import SearchOptions
from partwise.imaging.octaves import Octaves

if TYPE_CHECKING:
    from partwise.detect.base import Detector


class Stage:
    """A step that reads and fills columns of `Candidates`, whichever proposer made them.

    Scores and boxes change in `revise`, before suppression. Costly columns are added in
    `describe`, to the few candidates that will be reported. Both leave the table as it is unless a
    subclass says otherwise. One that users can name in ``stages=`` also learns, writes and reads.
    """

    outlines = False  # whether it fills ``masks``

    def floors(self, floors: Doubles) -> Doubles:
        """For each class, the lowest score to take in, given the lowest that is wanted out."""
        return floors

    def revise(self, picture: Octaves, candidates: Candidates, search: SearchOptions) -> Candidates:
        return candidates

    def describe(self, picture: Octaves, found: Candidates, search: SearchOptions) -> Candidates:
        return found

    @classmethod
    def require_labels(cls, samples: Sequence[Sample], classes: Iterable[str]) -> None:
        """Refuse data that `learn` could not use, before anything is trained."""

    @classmethod
    def learn(cls, detector: "Detector", samples: Sequence[Sample], jobs: int | None) -> Self:
        """Train to follow ``detector``. A stage that changes scores calibrates it anew."""
        raise NotImplementedError

    def write(self, file: ModelFile) -> None:
        raise NotImplementedError

    @classmethod
    def read(cls, file: ModelFile, detector: "Detector", extractor: Any = None) -> Self:
        raise NotImplementedError
