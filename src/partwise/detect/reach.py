"""How far the searches that take their candidates best first must go."""

import numpy as np

from partwise.core.arrays import Bools

PLAUSIBLE_SCORE = 0.05  # a search goes deeper while its last candidates still reach this
_TAIL_SHARE = 0.25


def tail_passes(passes: Bools) -> bool:
    """Whether any of the last candidates passes, so that more may lie beyond them."""
    return bool(np.any(passes[int(len(passes) * (1 - _TAIL_SHARE)) :]))
