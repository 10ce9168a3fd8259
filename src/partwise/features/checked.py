"""Extractors have no ``fit``, so their settings are checked when they are made."""

from partwise.core.settings import check_setting, settings_of


class CheckedExtractor:
    """For dataclasses whose fields declare their ranges; see `core.settings`."""

    def __post_init__(self) -> None:
        for name, value in settings_of(self).items():
            check_setting(type(self), name, value)
