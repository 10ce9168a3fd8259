"""Query by example: pictures of the same kind, or of one particular object."""

import os
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from partwise.classify.storage import pack, unpack
from partwise.core.dataset import ImageLike
from partwise.core.errors import PictureError, require, skip_picture
from partwise.core.files import PathLike
from partwise.core.model_file import ModelFile
from partwise.core.workers import parallel_map
from partwise.encode.encoder import Encoder, working_image
from partwise.encode.fisher import FisherVector
from partwise.features.dense_sift import DenseSIFT
from partwise.features.local import Features, LocalFeatures
from partwise.learn.nearest import Neighbours

_BATCH = 1000
_SHORTLIST = 200
_VERIFYING_SIDES = 200, 500
_LEAST_INLIERS = 8


class Hit(NamedTuple):
    """``score`` is a cosine, cut off at 0. ``inliers`` counts verified keypoints."""

    path: str
    score: float
    inliers: int | None = None


def _keypoints(image: ImageLike) -> Features:
    return LocalFeatures(enlarge=True)(working_image(image, _VERIFYING_SIDES))


def count_inliers(query: Features, other: Features) -> int:
    """Matches that pass Lowe's ratio test and agree with one affine map, found by RANSAC."""
    from skimage.measure import ransac
    from skimage.transform import AffineTransform

    if min(len(query.sizes), len(other.sizes)) < _LEAST_INLIERS:
        return 0
    nearest, distances = Neighbours(other.descriptors)(query.descriptors, 2)
    rows = np.flatnonzero(distances[:, 0] < 0.8**2 * distances[:, 1])
    # Many matches to one place would fit a map that collapses the picture.
    rows = rows[np.unique(other.points[nearest[rows, 0]].round(), axis=0, return_index=True)[1]]
    # True matches agree on the change of angle, which spares RANSAC most of its trials.
    assert query.angles is not None and other.angles is not None
    turns = np.exp(1j * np.radians(other.angles[nearest[rows, 0]] - query.angles[rows]))
    agreeing = np.abs(turns[:, None] - turns[:300]) < 0.45
    rows = rows[agreeing[:, agreeing.sum(axis=0).argmax()]] if len(rows) else rows
    if len(rows) < _LEAST_INLIERS:
        return 0
    pairs = query.points[rows], other.points[nearest[rows, 0]]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # it warns when it finds no inliers
        _, inliers = ransac(
            pairs, AffineTransform, 3, 5, max_trials=150, stop_probability=0.999, rng=0
        )
    count = 0 if inliers is None else int(inliers.sum())
    return count if count >= _LEAST_INLIERS else 0


@dataclass(eq=False)
class ImageIndex:
    """One unit vector for each picture, and the pictures' absolute paths."""

    method: ClassVar[str] = "index"

    encoder: Encoder
    paths: list[str]
    vectors: NDArray[np.float16]

    @classmethod
    def build(
        cls, paths: Sequence[PathLike], *, encoder: Encoder | None = None, jobs: int | None = None
    ) -> Self:
        """Fit an encoder and encode the pictures. An unreadable one is named and left out."""
        encoder = (
            (
                encoder
                or FisherVector(
                    extractor=DenseSIFT(
                        step=6, bin_size=6, sigma=0.8, scales=(1.0, 0.71, 0.5), colour=True
                    ),
                    words=64,
                    grids=((1, 1),),
                )
            )
            .set_params(jobs=jobs)
            .fit(paths)
        )
        names, vectors = [], []
        for start in range(0, len(paths), _BATCH):
            batch = paths[start : start + _BATCH]
            rows, readable = encoder.transform_readable(batch)
            names += [
                os.fspath(Path(path).absolute())
                for path, was_read in zip(batch, readable, strict=True)
                if was_read
            ]
            vectors.append(_unit(rows).astype(np.float16))
        return cls(encoder, names, np.concatenate(vectors))

    def search(
        self, image: ImageLike, *, count: int = 10, verify: bool = False, jobs: int | None = None
    ) -> list[Hit]:
        """The most similar pictures. ``verify`` ranks the best 200 again by matched keypoints."""
        require(count >= 1, f"count is {count}, but it must be at least 1.")
        query = _unit(self.encoder.transform([image]))[0]
        scores = np.einsum("ij,j->i", self.vectors, query, dtype=np.float32).clip(0, 1)
        best = np.argsort(-scores, kind="stable")[: max(count, _SHORTLIST * verify)]
        hits = [Hit(self.paths[row], float(scores[row])) for row in best.tolist()]
        if not verify:
            return hits
        keypoints = _keypoints(image)

        def check(hit: Hit) -> Hit:
            try:
                return hit._replace(inliers=count_inliers(keypoints, _keypoints(hit.path)))
            except PictureError as error:
                skip_picture(error)
                return hit

        return sorted(
            parallel_map(check, hits, jobs, "Verifying"), key=lambda hit: -(hit.inliers or 0)
        )[:count]

    def save(self, path: PathLike) -> None:
        entry, arrays = pack(self.encoder)
        # Paths are an array, since a safetensors header is limited in size.
        names = np.frombuffer(b"\0".join(map(os.fsencode, self.paths)), np.uint8)
        ModelFile(
            self.method, {"encoder": entry}, arrays | {"vectors": self.vectors, "paths": names}
        ).write(path)

    @classmethod
    def _from_file(cls, file: ModelFile, extractor: Any = None) -> Self:
        encoder = unpack(file.header["encoder"], file, extractor)
        paths = list(map(os.fsdecode, file.array("paths", np.uint8, None).tobytes().split(b"\0")))
        length = len(encoder.encode(np.zeros((1, 32, 32), np.float32)))
        return cls(encoder, paths, file.array("vectors", np.float16, len(paths), length))


def _unit(rows: NDArray[np.float32]) -> NDArray[np.float32]:
    return rows / (np.linalg.norm(rows, axis=1, keepdims=True) + 1e-20)
