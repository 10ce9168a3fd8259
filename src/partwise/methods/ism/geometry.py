"""The units of the voting space."""

import math
from typing import Any

import numpy as np

PLANE_STEP = 2 ** (1 / 3)  # between the object sizes of neighbouring planes
CELLS_A_SIDE = 10  # an object's side is the root of its area


def in_planes(ratio: Any) -> Any:
    return np.log(ratio) / math.log(PLANE_STEP)
