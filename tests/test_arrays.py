"""Large blocks are used again, but never while something still shows them."""

import numpy as np

from partwise.core import arrays
from partwise.core.arrays import aligned_empty, aligned_zeros


def test_a_block_is_lent_again_only_after_its_last_view_is_gone(monkeypatch):
    monkeypatch.setattr(arrays, "_free_blocks", {size: [None] for size in arrays._BLOCK_SIZES})
    array = aligned_zeros(300, 400)
    address = array.ctypes.data
    view = np.asarray(array[:10].T.view(np.int32))
    del array
    others = [aligned_empty(300, 400) for _ in range(6)]
    for other in others:
        other.fill(1)
    assert not view.any()
    del view
    assert aligned_empty(400, 300).ctypes.data == address
    assert address % 64 == 0
