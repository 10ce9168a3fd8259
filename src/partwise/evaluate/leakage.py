"""Keeping the pictures that a model was trained on out of its figures."""

from collections.abc import Sequence, Set
from typing import Any

from partwise.core.dataset import Sample
from partwise.core.digests import picture_digests
from partwise.core.errors import require, warn

_OVERRIDE = "--include-training, or include_training=True in Python, scores them all the same."


def training_digests(model: Any) -> Set[str]:
    """Empty for a model that does not remember its pictures."""
    return getattr(model, "training_digests_", frozenset())


def without_training(
    samples: Sequence[Sample], trained_on: Set[str], jobs: int | None = None
) -> list[Sample]:
    """Leave out, with a note, the pictures that have these digests. Refuse if no object is left."""
    if not trained_on:
        return list(samples)
    digests = picture_digests(samples, jobs)
    pairs = list(zip(samples, digests, strict=True))
    seen = [sample for sample, digest in pairs if digest in trained_on]
    unseen = [sample for sample, digest in pairs if digest not in trained_on]
    if seen:
        require(
            any(len(sample.boxes) for sample in unseen),
            "The model was trained on all of these labelled pictures, so its figures would say "
            "nothing about new ones. Score other pictures, or cross-validate with `partwise train "
            f"--validate`. {_OVERRIDE}",
        )
        warn(
            f"The model was trained on {len(seen)} of these {len(samples)} pictures, such as "
            f"{seen[0].name}. They were left out. {_OVERRIDE}"
        )
    return unseen
