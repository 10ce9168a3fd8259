"""Bringing the header of an earlier model file up to the present format."""

from typing import Any

from partwise.core.methods import DETECTORS


def from_format_1(method: str, header: dict[str, Any]) -> dict[str, Any]:
    """Format 1 has one threshold for all classes, and does not know its training pictures."""
    if method == "layout":
        inner = from_format_1(header["method"], header["detector"])
        header = header | {
            "detector": inner,
            "classes": inner["classes"],
            "settings": {},
            "rules": [{"max_iou": 1, "max_cover": 1, "voting_margin": 0}] * len(inner["classes"]),
        }
    elif method not in DETECTORS:
        return header
    if method == "ism":
        # Its classes' limits of suppression hold before verification, and none hold after it.
        unlimited = {"max_iou": 1, "max_cover": 1}
        header = header | {"rules": [entry["rule"] | unlimited for entry in header["models"]]}
    return header | {"thresholds": [header["threshold"]] * len(header["classes"]), "digests": []}
