"""Settings in scikit-learn's manner, for dataclasses, without the second that it takes to import.

The types of the fields are their schema: ``parts: Annotated[int, Meta(ge=1, le=32)]`` is checked
before training, on loading, and for ``--set``.
"""

import copy
import functools
import operator
from dataclasses import fields, is_dataclass, replace
from types import UnionType
from typing import Any, Self, Union, get_args, get_origin, get_type_hints

from partwise.core.errors import require
from partwise.core.schema import convert


def settings_of(owner: Any) -> dict[str, Any]:
    return {field.name: getattr(owner, field.name) for field in fields(owner)}


def is_object(setting: Any) -> bool:
    return callable(setting) or isinstance(setting, Configurable)


def check_setting(owner: type, name: str, value: Any, *, strict: bool = True) -> Any:
    """The value in its setting's type. With ``strict`` off, text may stand for a number.

    Objects, such as extractors and detectors, answer for themselves.
    """
    if is_object(value):
        return value
    return convert(name, value, _plain_types(owner)[name], strict=strict)


@functools.cache
def _plain_types(owner: type) -> dict[str, Any]:
    plain = {}
    hints = get_type_hints(owner, include_extras=True)
    for name in (field.name for field in fields(owner)):
        hint = hints[name]
        options = get_args(hint) if get_origin(hint) in (Union, UnionType) else (hint,)
        values = [option for option in options if not getattr(option, "_is_protocol", False)]
        plain[name] = functools.reduce(operator.or_, values) if values else None
    return plain


class Configurable:
    """A dataclass whose fields are settings. What it learns has names that end in ``_``."""

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Return the settings by name.

        Parameters
        ----------
        deep : bool, default True
            Also list the settings of extractors and detectors inside, as ``outer__inner``.

        Returns
        -------
        dict

        Examples
        --------
        >>> pw.HOGDetector(features=pw.HOG31(cell_size=6)).get_params()["features__cell_size"]
        6
        """
        return _nested_settings(self) if deep else settings_of(self)

    def set_params(self, **settings: Any) -> Self:
        """Change settings, for the next `fit`.

        Parameters
        ----------
        **settings
            By the names that `get_params` gives.

        Returns
        -------
        self

        Examples
        --------
        >>> pw.HOGDetector().set_params(C=0.1).C
        0.1
        """
        vars(self).update(_changed_settings(self, settings))
        return self

    def clone(self) -> Self:
        """Make an untrained copy with the same settings.

        Returns
        -------
        An object of the same class.

        Examples
        --------
        >>> pw.HOGDetector(C=0.1).clone().C
        0.1
        """
        settings = {
            name: value.clone() if isinstance(value, Configurable) else copy.copy(value)
            for name, value in settings_of(self).items()
        }
        return type(self)(**settings)

    def _check_settings(self) -> None:
        for name, value in settings_of(self).items():
            check_setting(type(self), name, value)


def _nested_settings(owner: Any) -> dict[str, Any]:
    settings = settings_of(owner)
    for name, value in settings_of(owner).items():
        if is_dataclass(value):
            settings |= {f"{name}__{key}": item for key, item in _nested_settings(value).items()}
    return settings


def _changed_settings(owner: Any, changes: dict[str, Any]) -> dict[str, Any]:
    """Inner objects may be frozen or shared, so they are replaced and not changed."""
    settings = settings_of(owner) if is_dataclass(owner) else {}
    for path in sorted(changes):  # an object comes before its own settings
        name, _, inner = path.partition("__")
        require(
            name in settings,
            f"{type(owner).__name__} has no setting {name!r}. It has: {', '.join(settings)}.",
        )
        if inner:
            inner_settings = _changed_settings(settings[name], {inner: changes[path]})
            settings[name] = replace(settings[name], **inner_settings)
        else:
            settings[name] = changes[path]
    return settings
