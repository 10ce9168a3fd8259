"""The CSV of the VGG Image Annotator, which keeps each shape and its attributes as JSON."""

import json

import numpy as np

from partwise.core.boxes import rotation
from partwise.core.errors import PartwiseError, warn
from partwise.io.marks import ellipse

SHAPE_TITLE = "regionshapeattributes"
_BOX_TITLES = ("xmin", "ymin", "xmax", "ymax")
PLAIN_TITLES = ("filename", *_BOX_TITLES)


def plain_cells(where: str, row: dict[str, str]) -> dict[str, str]:
    """The row as a plain CSV has it: a file name, a box, and a column for each attribute."""
    cells = {"filename": row.get("filename", "")} | dict.fromkeys(_BOX_TITLES, "")
    try:
        shape = json.loads(row.get(SHAPE_TITLE) or "{}")
        for title, value in json.loads(row.get("regionattributes") or "{}").items():
            ticked = [key for key in value if value[key]] if isinstance(value, dict) else [value]
            cells.setdefault(title, " ".join(map(str, ticked)).strip())
        kind = shape.get("name")
        if kind == "rect":
            points = np.cumsum([[shape["x"], shape["y"]], [shape["width"], shape["height"]]], 0)
        elif kind == "polygon":
            points = np.column_stack([shape["all_points_x"], shape["all_points_y"]])
        elif kind in ("circle", "ellipse"):
            radii = [shape["r"]] * 2 if kind == "circle" else [shape["rx"], shape["ry"]]
            turn = rotation(np.degrees(shape.get("theta", 0)))
            points = ellipse((0, 0), radii) @ turn + (shape["cx"], shape["cy"])
        else:
            if kind:
                warn(f"{where}: a {kind} has no area. It was left out.")
            return cells
        box = [*points.min(axis=0), *points.max(axis=0)]
    except (AttributeError, KeyError, TypeError, ValueError, RecursionError) as error:
        raise PartwiseError(f"{where}: the region is not as VIA writes it: {error}.") from error
    return cells | dict(zip(_BOX_TITLES, map(str, box), strict=True))
