"""The method that ``train`` takes when none is named."""

from collections.abc import Sequence
from dataclasses import fields
from pathlib import Path

from partwise.cli.console import say
from partwise.core.methods import CLASSIFIERS, DEFAULT_DETECTOR, class_of

# The most accurate methods that need no pretrained network.
_HAND_MADE_DETECTOR = "dpm"
_HAND_MADE_CLASSIFIER = "fisher"


def default_classifier(options: Sequence[str], network: Path | None) -> str:
    """``options`` are the given ones that only hand-made methods have."""
    if options:
        say(f"Using --method {_HAND_MADE_CLASSIFIER}, because of {options[0]}.")
        return _HAND_MADE_CLASSIFIER
    if network is None and _lacks_network(_HAND_MADE_CLASSIFIER):
        return _HAND_MADE_CLASSIFIER
    say(f"Using --method {CLASSIFIERS[0]}, the most accurate classifier for class folders.")
    return CLASSIFIERS[0]


def default_detector(options: Sequence[str], settings: Sequence[str]) -> str:
    """``options`` are as for a classifier, and ``settings`` the names of all that are given."""
    if "--part" in options:
        say("Using --method components, which has named parts.")
        return "components"
    pretrained = _setting_names(DEFAULT_DETECTOR)
    hand_made = _setting_names(_HAND_MADE_DETECTOR)
    reasons = [*options, *(f"--set {name}" for name in settings if name in hand_made - pretrained)]
    if reasons:
        say(f"Using --method {_HAND_MADE_DETECTOR}, because of {reasons[0]}.")
        return _HAND_MADE_DETECTOR
    # No other method stands in where it would have to drop a setting, or change its meaning.
    if (
        hand_made.issuperset(settings)
        and "rotate" not in settings
        and _lacks_network(_HAND_MADE_DETECTOR)
    ):
        return _HAND_MADE_DETECTOR
    say(f"Using --method {DEFAULT_DETECTOR}, the most accurate detector. --method hog is faster.")
    return DEFAULT_DETECTOR


def _setting_names(method: str) -> set[str]:
    return {field.name for field in fields(class_of(method))}


def _lacks_network(substitute: str) -> bool:
    """Whether the weights cannot be had. If so, say what takes their place."""
    from partwise.network.pretrained import NetworkUnavailableError, load_weights

    try:
        load_weights()
    except NetworkUnavailableError as error:
        say(f"Using --method {substitute}, which needs no pretrained network. {error}")
        return True
    return False
