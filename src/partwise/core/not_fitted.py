"""The error of an untrained model. It has a module of its own, since scikit-learn loads slowly."""

from sklearn import exceptions

from partwise.core.errors import PartwiseError


class NotFittedError(PartwiseError, exceptions.NotFittedError):
    """A model was used before ``fit``. Code written for scikit-learn catches it too.

    Examples
    --------
    >>> try:
    ...     pw.HOGDetector().detect("photo.png")
    ... except pw.NotFittedError as error:
    ...     print(error)
    The HOGDetector is not trained yet. Call fit first.
    """
