"""The one exception for bad input, and the warnings for input that was worked around."""

import logging
import sys
import warnings

log = logging.getLogger("partwise")

# Frames of the standard library, such as contextlib's, may lie between two of ours.
_LIBRARIES = {"partwise", *sys.stdlib_module_names}


class PartwiseError(ValueError):
    """Input that cannot be used. The message says where, why and what to do.

    Examples
    --------
    >>> try:
    ...     pw.read_dataset("missing.json")
    ... except pw.PartwiseError as error:
    ...     print(error)
    missing.json: no such file or folder.
    """


class PictureError(PartwiseError):
    """A picture that is missing or cannot be decoded."""


class PartwiseWarning(UserWarning):
    """Part of the input was changed or left out, and the work went on.

    Attributes
    ----------
    origin : (str, int)
        The file and line in partwise that gave the warning. Warnings of one kind share it.

    Examples
    --------
    >>> import warnings
    >>> with warnings.catch_warnings(action="ignore", category=pw.PartwiseWarning):
    ...     list(pw.load("model.pw").detect_all(["missing.png"]))
    [None]
    """

    origin = ("", 0)


class SkippedPictureWarning(PartwiseWarning):
    """A picture of a batch could not be read. The command line then exits with status 1."""


def warn(message: str, category: type[PartwiseWarning] = PartwiseWarning) -> None:
    """Give a warning that points at the line of the user's program that called partwise."""
    frame = sys._getframe(1)
    warning = category(message)
    warning.origin = frame.f_code.co_filename, frame.f_lineno
    stacklevel = 2
    while frame.f_back and frame.f_globals.get("__name__", "").partition(".")[0] in _LIBRARIES:
        frame = frame.f_back
        stacklevel += 1
    warnings.warn(warning, stacklevel=stacklevel)


def skip_picture(error: PictureError) -> None:
    warn(f"{error} It was left out.", SkippedPictureWarning)


def require(condition: object, message: str) -> None:
    if not condition:
        raise PartwiseError(message)


def require_fitted(model: object, learned: str) -> None:
    """Refuse a model that lacks the attribute ``learned``, which ``fit`` sets."""
    if not hasattr(model, learned):
        from partwise.core.not_fitted import NotFittedError

        raise NotFittedError(f"The {type(model).__name__} is not trained yet. Call fit first.")
