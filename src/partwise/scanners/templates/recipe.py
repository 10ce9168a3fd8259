"""The choices of one training run."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class TemplateRecipe:
    """A detector's settings, resolved against its features."""

    mirror: bool  # mirror images belong to the class
    sides: bool  # each component is a pair of filters, facing left and right
    symmetric: bool  # each component is one filter, equal to its mirror image
    jitter: bool
    refine: bool
    cost: float
    seed: int
