"""Which parts each part's place depends on: the connectivity structures of Carneiro and Lowe.

Every graph is a product ``prod_p N(x_p | parents(p))`` of the conditionals of one Gaussian, in
which a part's parents come before it. All places are measured from the landmark, part 0, so it is
never listed as a parent.

References
----------
Carneiro and Lowe, "Sparse Flexible Models of Local Features", ECCV 2006. Crandall, Felzenszwalb and
Huttenlocher, "Spatial Priors for Part-Based Recognition Using Statistical Models", CVPR 2005.
"""

from typing import Literal, NamedTuple

import numpy as np

from partwise.core.arrays import Doubles

GraphName = Literal["bag", "star", "tree", "fan", "sparse", "full"]
MAX_PARTS = 20
MAX_FULL_PARTS = 10


class Connectivity(NamedTuple):
    """``links`` is the k of a fan, or of a sparse model.

    In a bag a part lies anywhere, as clutter does, with the log density ``anywhere``.
    """

    name: GraphName = "full"
    links: int = 2
    anywhere: float = 0.0

    def parents(self, part: int, places: Doubles, covariance: Doubles) -> list[int]:
        """``places`` has each part's mean, and ``covariance`` leaves out the landmark."""
        earlier = list(range(1, part))
        if self.name == "full":
            return earlier
        if self.name == "fan":
            return earlier[: self.links - 1]
        if self.name == "sparse":
            distances = np.linalg.norm(places[:part, :2] - places[part, :2], axis=1)
            return sorted(set(np.argsort(distances, kind="stable")[: self.links].tolist()) - {0})
        if self.name == "tree" and earlier:
            return [max(earlier, key=lambda other: _information(covariance, other, part))]
        return []


def rows_of(parts: list[int]) -> list[int]:
    """Of a shape's mean and covariance."""
    return [3 * (part - 1) + axis for part in parts for axis in range(3)]


def _information(covariance: Doubles, one: int, other: int) -> float:
    """Twice the mutual information of two parts' places."""
    groups = rows_of([one]), rows_of([other]), rows_of([one, other])
    first, second, both = (np.linalg.slogdet(covariance[rows][:, rows])[1] for rows in groups)
    return float(first + second - both)
