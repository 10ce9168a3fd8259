"""What all encoders share: reading pictures at one working size, a few at a time."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Self, TypeVar

import numpy as np
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from partwise.core.arrays import Bools, Floats
from partwise.core.dataset import ImageLike
from partwise.core.errors import PictureError, require, skip_picture
from partwise.core.workers import cluster, on_cluster, parallel_map
from partwise.features.gist import gist
from partwise.features.local import Features
from partwise.imaging.decode import open_planes
from partwise.imaging.filters import as_colour
from partwise.imaging.octaves import Octaves
from partwise.imaging.samples import pictures_in, reachable

Result = TypeVar("Result")

_SIDES = 128, 300  # the least and the most root of a working picture's area
_SAMPLED_PICTURES = 300


def working_image(image: ImageLike, sides: tuple[int, int] = _SIDES) -> Floats:
    """A picture, resized if its area is out of range. A large JPEG is never decoded whole."""
    picture = Octaves(open_planes(image, sides[1]))
    side = math.sqrt(picture.width * picture.height)
    zoom = min(max(side, sides[0]), sides[1]) / side
    size = (max(round(own * zoom), 1) for own in (picture.height, picture.width))
    planes = picture.resize(zoom, *size)
    return as_colour(planes) if len(planes) > 3 else planes


def as_pictures(X: Any) -> list[ImageLike]:
    return list(pictures_in(X))


class Encoder(TransformerMixin, BaseEstimator):
    """Turns a list of pictures or paths into one row each. No descriptor outlives its picture."""

    jobs: int | None

    def encode(self, image: Floats) -> Floats:
        """The vector of planes from `working_image`."""
        raise NotImplementedError

    def _each(
        self, work: Callable[[int, Floats], Result], pictures: Sequence[ImageLike], title: str
    ) -> Iterator[Result | PictureError]:
        def attempt(numbered: tuple[int, ImageLike]) -> Result | PictureError:
            try:
                image = working_image(numbered[1])
            except PictureError as error:
                return error
            return work(numbered[0], image)

        numbered = [(number, reachable(own, cluster.get())) for number, own in enumerate(pictures)]
        return parallel_map(attempt, numbered, self.jobs, title, cluster.get())

    def transform(self, X: Any, *, client: Any = None) -> Floats:
        """With a Dask ``client``, its workers read and encode the pictures."""
        with on_cluster(client):
            return self.transform_readable(X, strict=True)[0]

    def transform_readable(self, X: Any, strict: bool = False) -> tuple[Floats, Bools]:
        """The rows of the pictures that can be read, and which those are. The others are named."""
        check_is_fitted(self)
        pictures, count = as_pictures(X), 0
        length = len(self.encode(np.zeros((1, 32, 32), np.float32)))
        rows = np.empty((len(pictures), length), np.float32)
        readable = np.zeros(len(pictures), bool)
        for number, row in enumerate(
            self._each(lambda _, image: self.encode(image), pictures, "Encoding")
        ):
            if not isinstance(row, PictureError):
                rows[count], readable[number], count = row, True, count + 1
            elif strict:
                raise row
            else:
                skip_picture(row)
        return rows[:count], readable

    def _sample(
        self, X: Any, extract: Callable[[Floats], Features], count: int, seed: int
    ) -> Features:
        """About ``count`` features of some pictures. Places are shares of a picture's size."""
        pictures = as_pictures(X)
        chosen = [
            pictures[k]
            for k in np.random.default_rng(seed).permutation(len(pictures))[:_SAMPLED_PICTURES]
        ]

        def draw(number: int, image: Floats) -> Features:
            points, sizes, descriptors, _ = extract(image)
            kept = np.random.default_rng([seed, number]).permutation(len(sizes))[
                : -(-count // len(chosen))
            ]
            return Features(points[kept] / image.shape[:0:-1], sizes[kept], descriptors[kept])

        drawn = [own for own in self._each(draw, chosen, "Sampling") if isinstance(own, Features)]
        require(
            any(len(own.sizes) for own in drawn),
            "No features were found. The pictures may be unreadable or flat.",
        )
        return Features(*(np.concatenate([own[field] for own in drawn]) for field in range(3)))


class GIST(Encoder):
    """The roots of `partwise.features.gist.gist`: the baseline without local features."""

    def __init__(self, *, jobs: int | None = None) -> None:
        self.jobs = jobs

    def fit(self, X: Any, y: Any = None) -> Self:
        self.fitted_ = np.ones(1, bool)
        return self

    def encode(self, image: Floats) -> Floats:
        return np.sqrt(gist(image))
