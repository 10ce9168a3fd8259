"""What all encoders share: reading pictures at one working size, a few at a time."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from sklearn.base import TransformerMixin

from partwise.core.arrays import Bools, Floats
from partwise.core.dataset import ImageLike
from partwise.core.errors import PictureError, require, require_fitted
from partwise.core.workers import cluster, on_cluster, parallel_map
from partwise.features.gist import gist
from partwise.features.local import Features, LocalExtractor
from partwise.imaging.decode import open_planes
from partwise.imaging.filters import as_colour
from partwise.imaging.octaves import Octaves
from partwise.imaging.samples import attempt_each, pictures_in, reachable
from partwise.learn.estimator import Estimator

_SIDES = 128, 300  # the least and the most root of a working picture's area
_SAMPLED_PICTURES = 300  # from which words are learned


def working_image(image: ImageLike, sides: tuple[int, int] = _SIDES) -> Floats:
    """A picture, resized if its area is out of range. A large JPEG is never decoded whole."""
    least, most = sides
    picture = Octaves(open_planes(image, most))
    side = math.sqrt(picture.width * picture.height)
    zoom = min(max(side, least), most) / side
    shape = (max(round(length * zoom), 1) for length in (picture.height, picture.width))
    planes = picture.resize(zoom, *shape)
    return as_colour(planes) if len(planes) > 3 else planes


class Encoder(TransformerMixin, Estimator):
    """Turns a list of pictures or paths into one row each. No descriptor outlives its picture."""

    jobs: int | None
    _learned: str  # an attribute that only a fitted encoder has

    def fit(self, X: Any, y: Any = None) -> Self:
        """Learn the encoder's words, if it has any.

        Parameters
        ----------
        X : list of pictures or paths, or a data set
            Up to 300 of them are used.
        y : None
            Ignored.

        Returns
        -------
        self

        Examples
        --------
        >>> len(pw.WordHistogram(words=8).fit(["photo.png"]).codebook_)
        8
        """
        self._check_settings()
        self._learn(list(pictures_in(X)))
        return self

    def transform(self, X: Any, *, client: Any = None) -> Floats:
        """Encode pictures. One that cannot be read is an error.

        Parameters
        ----------
        X : list of pictures or paths, or a data set
            The pictures.
        client : dask.distributed.Client, optional
            Its workers read and encode the pictures.

        Returns
        -------
        ndarray of shape (n, length)

        Examples
        --------
        >>> pw.WordHistogram(words=8).fit(["photo.png"]).transform(["photo.png"]).shape
        (1, 8)
        """
        with on_cluster(client):
            return self.transform_readable(X, strict=True)[0]

    def transform_readable(self, X: Any, strict: bool = False) -> tuple[Floats, Bools]:
        """Encode the pictures that can be read, and name the others in warnings.

        Parameters
        ----------
        X : list of pictures or paths, or a data set
            The pictures.
        strict : bool, default False
            Raise an error for a picture that cannot be read.

        Returns
        -------
        rows : ndarray of shape (readable pictures, length)
        readable : boolean ndarray of shape (n,)

        Examples
        --------
        >>> pw.GIST().fit([]).transform_readable(["photo.png"])[1]
        array([ True])
        """
        require_fitted(self, self._learned)
        self._check_settings()
        pictures = list(pictures_in(X))
        rows = np.empty((len(pictures), self._length()), np.float32)
        readable = np.zeros(len(pictures), bool)
        count = 0
        for number, row in enumerate(self._encode_all(pictures, strict)):
            if row is not None:
                rows[count] = row
                readable[number] = True
                count += 1
        return rows[:count], readable

    def _learn(self, pictures: Sequence[ImageLike]) -> None:
        raise NotImplementedError

    def _encode(self, image: Floats) -> Floats:
        """The vector of planes from `working_image`."""
        raise NotImplementedError

    def _length(self) -> int:
        return len(self._encode(np.zeros((1, 32, 32), np.float32)))

    def _encode_all(self, pictures: Sequence[ImageLike], strict: bool) -> Iterator[Floats | None]:
        def encode(image: ImageLike) -> Floats:
            return self._encode(working_image(image))

        client = cluster.get()
        images = [reachable(image, client) for image in pictures]
        if strict:
            return parallel_map(encode, images, self.jobs, "Encoding", client)
        return attempt_each(encode, images, self.jobs, "Encoding", client)


class WordEncoder(Encoder):
    """An encoder of local features, which it matches to words that it has learned."""

    extractor: LocalExtractor | None
    words: int
    seed: int

    @property
    def _extractor(self) -> Any:
        return self.extractor or type(self).extractor  # None stands for the default

    def _sample(self, pictures: Sequence[ImageLike], count_a_word: int) -> Features:
        """Random features of some of the pictures. Their points are shares of a picture's size."""
        client = cluster.get()
        order = np.random.default_rng(self.seed).permutation(len(pictures))
        chosen = [reachable(pictures[row], client) for row in order[:_SAMPLED_PICTURES]]
        count_a_picture = math.ceil(count_a_word * self.words / max(len(chosen), 1))

        def draw(numbered: tuple[int, ImageLike]) -> tuple[Any, ...] | None:
            number, picture = numbered
            try:
                image = working_image(picture)
            except PictureError:  # encoding names it
                return None
            points, sizes, descriptors, _ = self._extractor(image)
            rng = np.random.default_rng([self.seed, number])
            kept = rng.permutation(len(sizes))[:count_a_picture]
            return points[kept] / image.shape[:0:-1], sizes[kept], descriptors[kept]

        draws = parallel_map(draw, list(enumerate(chosen)), self.jobs, "Sampling", client)
        columns = [np.concatenate(column) for column in zip(*filter(None, draws), strict=True)]
        require(
            columns and len(columns[0]),
            "No features were found. The pictures may be unreadable or flat.",
        )
        return Features(*columns)


@dataclass(kw_only=True, eq=False, repr=False)
class GIST(Encoder):
    """The roots of the mean of ``|picture * gabor|`` in 4 x 4 cells, for 32 Gabor filters.

    It is the baseline without local features.

    Parameters
    ----------
    jobs : int, optional
        Threads. Default: the cores available to the process.

    References
    ----------
    Oliva and Torralba, "Modeling the Shape of the Scene", IJCV 42(3), 2001.

    Examples
    --------
    >>> pw.GIST().fit_transform(["photo.png"]).shape
    (1, 512)
    """

    jobs: int | None = None

    _learned = "fitted_"

    def _learn(self, pictures: Sequence[ImageLike]) -> None:
        self.fitted_ = np.ones(1, bool)

    def _encode(self, image: Floats) -> Floats:
        return np.sqrt(gist(image))
