"""Query by example: pictures of the same kind, or of one particular object."""

import os
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import compress
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from partwise.classify.records import get_estimator, put_estimator
from partwise.core.arrays import Floats, Ints
from partwise.core.dataset import ImageLike
from partwise.core.errors import require, require_fitted, warn
from partwise.core.files import PathLike
from partwise.core.model_file import ModelFile
from partwise.core.settings import Configurable
from partwise.encode.encoder import Encoder, working_image
from partwise.encode.fisher import FisherVector
from partwise.encode.pooled_network import PooledNetwork
from partwise.features.dense_sift import DenseSIFT
from partwise.features.local import Features, LocalFeatures
from partwise.imaging.samples import attempt_each
from partwise.learn.nearest import Neighbours
from partwise.network.pretrained import NetworkUnavailableError

_EXTRACTOR = DenseSIFT(step=6, bin_size=6, sigma=0.8, scales=(1.0, 0.71, 0.5), colour=True)
_BATCH = 1000  # pictures whose vectors are held in full precision at once
_SHORTLIST = 200  # pictures that are verified
_TURNED_SHORTLIST = 20  # more for each quarter turn of the query
_VERIFYING_SIDES = 200, 500  # the least and the most root of the area at which they are verified
_LEAST_INLIERS = 8  # fewer may agree by chance
_DISTANCE_RATIO = 0.8  # of the nearest descriptor to the second, above which it is no match
_TURN_TOLERANCE = 0.45  # radians, roughly
_TURNS_TRIED = 300  # matches whose change of angle is tried as the true one
_INLIER_PIXELS = 5  # how far a match may lie from where the affine map puts it


class Hit(NamedTuple):
    """A picture that `ImageIndex.search` found.

    Attributes
    ----------
    path : str
    score : float
        A cosine, cut off at 0.
    inliers : int or None
        The number of verified keypoints, if the picture was verified.

    Examples
    --------
    >>> path, score, inliers = pw.Hit("photo.png", 0.9)
    >>> inliers is None
    True
    """

    path: str
    score: float
    inliers: int | None = None


def _keypoints(image: ImageLike) -> Features:
    return LocalFeatures(enlarge=True)(working_image(image, _VERIFYING_SIDES))


def _match(query: Features, other: Features) -> tuple[Ints, Ints]:
    """The rows of the pairs that pass Lowe's ratio test, and agree on the change of angle."""
    nearest, distances = Neighbours(other.descriptors)(query.descriptors, 2)
    partners = nearest[:, 0]
    rows = np.flatnonzero(distances[:, 0] < _DISTANCE_RATIO**2 * distances[:, 1])
    # Many matches to one place would fit a map that collapses the picture.
    _, distinct = np.unique(other.points[partners[rows]].round(), axis=0, return_index=True)
    rows = rows[distinct]
    # Leaving out the other changes of angle spares RANSAC most of its trials.
    assert query.angles is not None and other.angles is not None
    turns = np.exp(1j * np.radians(other.angles[partners[rows]] - query.angles[rows]))
    agreeing = np.abs(turns[:, None] - turns[:_TURNS_TRIED]) < _TURN_TOLERANCE
    if len(rows):
        rows = rows[agreeing[:, agreeing.sum(axis=0).argmax()]]
    return rows, partners[rows]


def count_inliers(query: Features, other: Features) -> int:
    """The matches that agree with one affine map, found by RANSAC."""
    from skimage.measure import ransac
    from skimage.transform import AffineTransform

    if min(len(query.sizes), len(other.sizes)) < _LEAST_INLIERS:
        return 0
    rows, partners = _match(query, other)
    if len(rows) < _LEAST_INLIERS:
        return 0
    pairs = query.points[rows], other.points[partners]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # it warns when it finds no inliers
        _, inliers = ransac(
            pairs, AffineTransform, 3, _INLIER_PIXELS, max_trials=150, stop_probability=0.999, rng=0
        )
    count = 0 if inliers is None else int(inliers.sum())
    return count if count >= _LEAST_INLIERS else 0


def _fisher_encoder() -> Encoder:
    return FisherVector(extractor=_EXTRACTOR, grids=((1, 1),))


@dataclass(eq=False)
class ImageIndex(Configurable):
    """One unit vector for each picture, to be searched by the cosine with a query's.

    Parameters
    ----------
    encoder : PooledNetwork, FisherVector, VLAD, WordHistogram or GIST, optional
        Default: `PooledNetwork` or, with a warning if its weights cannot be fetched, a Fisher
        vector of the whole picture, with 64 Gaussians.
    jobs : int, optional
        Threads for `fit`. Default: the cores available to the process.

    Attributes
    ----------
    encoder_ : the fitted copy of ``encoder``
    paths : list of str
        The pictures' absolute paths.
    vectors : float16 ndarray of shape (pictures, length)

    References
    ----------
    Philbin, Chum, Isard, Sivic and Zisserman, "Object Retrieval with Large Vocabularies and Fast
    Spatial Matching", CVPR 2007.

    Examples
    --------
    >>> index = pw.ImageIndex().fit(["photos/0.png", "photo.png"])
    >>> index.search("photo.png")[0].path.endswith("photo.png")
    True
    """

    method: ClassVar[str] = "index"

    encoder: Encoder | None = None
    jobs: int | None = field(default=None, kw_only=True)

    @classmethod
    def build(
        cls, paths: Sequence[PathLike], *, encoder: Encoder | None = None, jobs: int | None = None
    ) -> Self:
        """Make an index and `fit` it.

        Parameters
        ----------
        paths : list of str or paths
            The pictures.
        encoder : PooledNetwork, FisherVector, VLAD, WordHistogram or GIST, optional
            Default: `PooledNetwork` or, if its weights cannot be fetched, a Fisher vector.
        jobs : int, optional
            Threads. Default: the cores available to the process.

        Returns
        -------
        ImageIndex

        Examples
        --------
        >>> pw.ImageIndex.build(["photo.png"], encoder=pw.GIST()).vectors.shape
        (1, 512)
        """
        return cls(encoder, jobs=jobs).fit(paths)

    def set_params(self, **settings: Any) -> Self:
        """Change settings, for the next `fit`.

        Parameters
        ----------
        **settings
            Those of the encoder as ``encoder__network``. Where the encoder was left to its
            default, a setting that only the Fisher vector has chooses that.

        Returns
        -------
        self

        Examples
        --------
        >>> pw.ImageIndex().set_params(encoder__words=4).encoder.words
        4
        """
        tuned = {name.split("__")[1] for name in settings if name.startswith("encoder__")}
        if tuned and settings.get("encoder", self.encoder) is None:
            network = PooledNetwork()
            suits_network = tuned <= network.get_params().keys()
            settings["encoder"] = network if suits_network else _fisher_encoder()
        return super().set_params(**settings)

    def fit(self, paths: Sequence[PathLike]) -> Self:
        """Fit the encoder and encode the pictures. An unreadable one is named and left out.

        Parameters
        ----------
        paths : list of str or paths
            The pictures.

        Returns
        -------
        self

        Examples
        --------
        >>> len(pw.ImageIndex(pw.GIST()).fit(["photos/0.png", "photos/1.png"]).paths)
        2
        """
        encoder = self._fit_encoder(paths)
        indexed: list[PathLike] = []
        vectors = []
        for start in range(0, len(paths), _BATCH):
            batch = paths[start : start + _BATCH]
            rows, readable = encoder.transform_readable(batch)
            indexed += compress(batch, readable)
            vectors.append(_unit(rows).astype(np.float16))
        require(indexed, "There is no picture that can be read.")
        self.paths = [os.fspath(Path(path).absolute()) for path in indexed]
        self.vectors = np.concatenate(vectors)
        self.encoder_ = encoder
        return self

    def _fit_encoder(self, paths: Sequence[PathLike]) -> Encoder:
        if self.encoder is not None:
            return self.encoder.clone().set_params(jobs=self.jobs).fit(paths)
        try:
            return PooledNetwork(jobs=self.jobs).fit(paths)
        except NetworkUnavailableError as error:
            warn(f"Indexing by Fisher vectors, which are less accurate. {error}")
            return _fisher_encoder().set_params(jobs=self.jobs).fit(paths)

    def search(
        self, image: ImageLike, *, count: int = 10, verify: bool = False, jobs: int | None = None
    ) -> list[Hit]:
        """Find the most similar pictures.

        Parameters
        ----------
        image : path, PIL image or array
            The query.
        count : int, default 10
            The most pictures to return.
        verify : bool, default False
            Rank the best 200 again by their matched keypoints, to find one particular object.
            The best 20 for each quarter turn of the query join them.
        jobs : int, optional
            Threads for verifying. Default: the cores available to the process.

        Returns
        -------
        list of (path, score, inliers)
            Named tuples, best first. A score is a cosine, cut off at 0. ``inliers`` counts the
            verified keypoints, or is None.

        Examples
        --------
        >>> index = pw.ImageIndex(pw.GIST()).fit(["photos/0.png", "photo.png"])
        >>> round(index.search("photo.png", count=1)[0].score, 2)
        1.0
        """
        require_fitted(self, "encoder_")
        require(count >= 1, f"count is {count}, but it must be at least 1.")
        scores = self._scores(self.encoder_.transform([image])[0])
        best = _best_rows(scores, max(count, _SHORTLIST * verify))
        if verify:
            best += self._best_when_turned(image)
        hits = [Hit(self.paths[row], float(scores[row])) for row in dict.fromkeys(best)]
        return _verified(hits, _keypoints(image), jobs)[:count] if verify else hits

    def _scores(self, vector: Floats) -> Floats:
        query = _unit(vector[None])[0]
        return np.einsum("ij,j->i", self.vectors, query, dtype=np.float32).clip(0, 1)

    def _best_when_turned(self, image: ImageLike) -> list[int]:
        """Keypoints match at any angle, but a turned picture has another vector."""
        planes = working_image(image)
        rows = []
        for turns in (1, 2, 3):
            turned = np.ascontiguousarray(np.rot90(planes, turns, axes=(1, 2)))
            rows += _best_rows(self._scores(self.encoder_._encode(turned)), _TURNED_SHORTLIST)
        return rows

    def save(self, path: PathLike) -> None:
        """Write the index to a file that `partwise.load` opens.

        Parameters
        ----------
        path : str or path
            The file.

        Examples
        --------
        >>> pw.ImageIndex(pw.GIST()).fit(["photo.png"]).save("photos.pwi")
        >>> len(pw.load("photos.pwi").paths)
        1
        """
        require_fitted(self, "encoder_")
        # Paths are an array, since a safetensors header is limited in size.
        paths = np.frombuffer(b"\0".join(map(os.fsencode, self.paths)), np.uint8)
        file = ModelFile(self.method, {}, {"vectors": self.vectors, "paths": paths})
        put_estimator(file, "encoder", self.encoder_)
        file.write(path)

    @classmethod
    def _from_file(cls, file: ModelFile, extractor: Any = None) -> Self:
        encoder = get_estimator(file, "encoder", extractor)
        paths = file.array("paths", np.uint8, None).tobytes().split(b"\0")
        index = cls(encoder.clone())
        index.encoder_ = encoder
        index.paths = list(map(os.fsdecode, paths))
        index.vectors = file.array("vectors", np.float16, len(paths), encoder._length())
        return index


def _verified(hits: list[Hit], query: Features, jobs: int | None) -> list[Hit]:
    """The hits with most inliers first. A picture that is gone keeps its hit, without a count."""
    counts = attempt_each(
        lambda hit: count_inliers(query, _keypoints(hit.path)), hits, jobs, "Verifying"
    )
    counted = [hit._replace(inliers=count) for hit, count in zip(hits, counts, strict=True)]
    return sorted(counted, key=lambda hit: -(hit.inliers or 0))


def _best_rows(scores: Floats, count: int) -> list[int]:
    return np.argsort(-scores, kind="stable")[:count].tolist()


def _unit(rows: Floats) -> Floats:
    return rows / (np.linalg.norm(rows, axis=1, keepdims=True) + 1e-20)
