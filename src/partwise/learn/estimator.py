"""What encoders and learners share: they are dataclasses of settings that scikit-learn accepts."""

from typing import Annotated

from msgspec import Meta
from sklearn.base import BaseEstimator

from partwise.core.settings import Configurable

Count = Annotated[int, Meta(ge=1)]
Seed = Annotated[int, Meta(ge=0)]


class Estimator(Configurable, BaseEstimator):
    """`Configurable` comes first, since scikit-learn cannot see the settings of an extractor."""
