"""Principal component analysis."""

from typing import NamedTuple

import numpy as np

from partwise.core.arrays import Floats


class PrincipalComponents(NamedTuple):
    """The directions of most variance as the columns of ``axes``, the widest first."""

    mean: Floats
    axes: Floats
    variances: Floats


def fit_pca(rows: Floats, count: int | None = None) -> PrincipalComponents:
    """The first ``count`` eigenvectors and eigenvalues of the rows' covariance. Default: all."""
    mean = rows.mean(axis=0)
    centred = rows - mean
    scatters, axes = np.linalg.eigh(centred.T @ centred)
    variances = scatters[::-1][:count].clip(0) / len(rows)
    return PrincipalComponents(
        mean, axes[:, ::-1][:, :count].astype(np.float32), variances.astype(np.float32)
    )
