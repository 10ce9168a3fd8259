"""The one exception for bad input, and the warnings for input that was worked around."""

import logging
import warnings

log = logging.getLogger("partwise")


class PartwiseError(ValueError):
    """Input that cannot be used. The message says where, why and what to do."""


class PictureError(PartwiseError):
    """A picture that is missing or cannot be decoded."""


class PartwiseWarning(UserWarning):
    """Part of the input was changed or left out, and the work went on."""


class SkippedPictureWarning(PartwiseWarning):
    """A picture of a batch could not be read. The command line then exits with status 1."""


def warn(message: str) -> None:
    warnings.warn(message, PartwiseWarning, stacklevel=2)


def skip_picture(error: PictureError) -> None:
    warnings.warn(f"{error} It was left out.", SkippedPictureWarning, stacklevel=2)


def require(condition: object, message: str) -> None:
    if not condition:
        raise PartwiseError(message)


def require_fitted(model: object, learned: str) -> None:
    """Refuse a model that lacks the attribute ``learned``, which ``fit`` sets."""
    if not hasattr(model, learned):
        from partwise.core.not_fitted import NotFittedError

        raise NotFittedError(f"The {type(model).__name__} is not trained yet. Call fit first.")
