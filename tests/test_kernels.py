"""The kernel decorator and the lanes."""

import os
import subprocess
import sys

import numba
import numpy as np
import pytest

from partwise.core import lanes
from partwise.core.kernel import kernel

pytestmark = pytest.mark.kernels


@numba.njit
def lane_arithmetic(values, out, whole):
    a, b = lanes.load(values, 0), lanes.load(values, 8)
    lanes.store(out, 0, (a + 2) * b - 1.5 / (3 + a * a))
    lanes.store(out, 8, lanes.where(a < b, lanes.sqrt(lanes.absolute(a)), lanes.floor(b)))
    lanes.store(out, 16, lanes.minimum(a, 0.1) + lanes.maximum(a, b))
    lanes.store(out, 24, lanes.where(lanes.lower_half(), 7, lanes.load_halves(values, 3, 9)))
    lanes.store(whole, 0, a * 10)
    return lanes.total(a)


def test_lanes_compute_what_numpy_does(rng):
    values = rng.normal(size=16).astype(np.float32)
    a, b = values[:8], values[8:]
    out, whole = np.empty((4, 8), np.float32), np.empty(8, np.int32)
    assert lane_arithmetic(values, out, whole) == pytest.approx(a.sum(), abs=1e-5)
    expected = [
        (a + 2) * b - 1.5 / (3 + a * a),
        np.where(a < b, np.sqrt(np.abs(a)), np.floor(b)),
        np.minimum(a, 0.1) + np.maximum(a, b),
        [7, 7, 7, 7, *values[9:13]],
    ]
    np.testing.assert_allclose(out, expected, atol=1e-5)
    assert whole.tolist() == np.trunc(a * 10).tolist()


def test_transpose(rng):
    source, out = rng.random((9, 11), np.float32), np.zeros((8, 10), np.float32)
    numba.njit(lambda a, b: lanes.transpose(a, 12, 11, b, 2, 10))(source, out)
    assert np.array_equal(out[:, 2:], source[1:, 1:9].T)


@pytest.mark.skipif(not numba.config.BOUNDSCHECK, reason="needs NUMBA_BOUNDSCHECK=1")
@pytest.mark.parametrize("index", [-1, 3])
def test_bounds_checks_cover_lane_loads(index):
    @kernel
    def add_lanes(values, at):
        return lanes.total(lanes.load(values, at))

    assert add_lanes(np.ones(10, np.float32), 2) == 8
    with pytest.raises(IndexError):
        add_lanes(np.ones(10, np.float32), index)


def run_python(code, folder, **environment):
    environment = os.environ | {"PYTHONDONTWRITEBYTECODE": "1"} | environment
    command = [sys.executable, "-c", code]
    return subprocess.run(
        command, cwd=folder, env=environment, capture_output=True, text=True, check=True
    ).stdout


def test_cache_notices_an_edit_to_a_callee_in_another_file(tmp_path):
    header = "from partwise.core.kernel import kernel, step\n"
    (tmp_path / "outer.py").write_text(
        f"{header}from inner import value\n@kernel\ndef run(): return value()"
    )
    code = "import outer; print(outer.run(), len(outer.run.stats.cache_hits))"
    printed = []
    for number in (1, 1, 2):
        (tmp_path / "inner.py").write_text(f"{header}@step\ndef value(): return {number}")
        printed.append(run_python(code, tmp_path).split())
    assert printed == [["1", "0"], ["1", "1"], ["2", "0"]]


def test_kernels_run_where_no_cache_can_be_written(tmp_path):
    source = "from partwise.core.kernel import kernel\n@kernel\ndef run(): return 5"
    (tmp_path / "module.py").write_text(source)
    blocked = tmp_path / "__pycache__"
    blocked.touch()  # a file in a folder's place stops even root
    places = dict.fromkeys(("HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"), str(blocked))
    assert run_python("import module; print(module.run())", tmp_path, **places) == "5\n"


def emptied(path):
    path.write_bytes(b"")


def with_a_hole(path):
    content = bytearray(path.read_bytes())
    content[400:900] = bytes(500)
    path.write_bytes(content)


def blocked(path):
    path.unlink()
    path.mkdir()


@pytest.mark.parametrize(
    ("damage", "suffix", "later_hits"),
    [(emptied, "nbi", 1), (with_a_hole, "nbc", 1), (blocked, "nbi", 0)],
)
def test_a_damaged_cache_is_mended_or_done_without(tmp_path, damage, suffix, later_hits):
    source = "from partwise.core.kernel import kernel\n@kernel\ndef run(): return 5"
    (tmp_path / "module.py").write_text(source)

    def run():
        code = "import module; print(module.run(), len(module.run.stats.cache_hits))"
        return run_python(code, tmp_path, NUMBA_CACHE_DIR=str(tmp_path / "cache"))

    run()
    (file,) = tmp_path.rglob(f"*.{suffix}")
    damage(file)
    assert [run(), run()] == ["5 0\n", f"5 {later_hits}\n"]
