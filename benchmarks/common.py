"""What the benchmarks share: arguments, timing, intervals and tables."""

import argparse
import json
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import numpy as np
from PIL import Image

import partwise as pw
from partwise.core.overlaps import overlapping
from partwise.evaluate.detection import score_detections
from partwise.evaluate.matching import RIGHT, Ranking

FACE_IOU = 0.3
COCO_SETS = ("pedestrians", "horses", "cars", "bicycles")
Benchmark = Callable[[Path], Iterator[tuple[str, str]]]


def run(description: str, benchmarks: Sequence[Benchmark]) -> None:
    """Print the rows of the chosen benchmarks as a Markdown table."""
    named = {benchmark.__name__.replace("_", "-"): benchmark for benchmark in benchmarks}
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("data", type=Path, help="the folder of data sets")
    parser.add_argument("--only", nargs="+", choices=named, default=list(named))
    arguments = parser.parse_args()
    print("| What | Measured |\n|---|---|")
    for name in arguments.only:
        for what, measured in named[name](arguments.data):
            print(f"| {what} | {measured} |", flush=True)


def race(*contenders: Callable[[], object], rounds: int = 15) -> list[float]:
    """Median seconds of each, taking turns so that all meet the same noise. One round warms up."""
    times = [[seconds(contender) for contender in contenders] for _ in range(rounds + 1)]
    return [statistics.median(column) for column in zip(*times[1:], strict=True)]


def are_faces(found: np.ndarray, truth: np.ndarray) -> np.ndarray:
    """Which boxes, given best first, are right. Face labels are loose."""
    overlaps = overlapping(found, truth, FACE_IOU)
    return Ranking(np.zeros(len(found)), np.zeros(len(truth), bool), overlaps).verdicts() == RIGHT


def seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def ratio(ours: float, theirs: float) -> str:
    unit, scale = ("ms", 1e3) if theirs < 1 else ("s", 1)
    return f"{theirs / ours:.1f}x ({ours * scale:.1f} {unit} against {theirs * scale:.1f} {unit})"


def photographs(data: Path, size: tuple[int, int], count: int = 6) -> list[np.ndarray]:
    entries = json.loads((data / "pedestrians/test.json").read_bytes())["images"][:count]
    paths = [data / "pedestrians" / entry["file_name"] for entry in entries]
    return [np.array(Image.open(path).convert("RGB").resize(size)) for path in paths]


def interval(
    figure: Callable[[np.ndarray], float], count: int, draws: int = 200, digits: int = 3
) -> str:
    """The central 95% of a figure, over resamplings of the test pictures."""
    rng = np.random.default_rng(0)
    low, high = np.percentile(
        [figure(rng.integers(count, size=count)) for _ in range(draws)], [2.5, 97.5]
    )
    return f"({low:.{digits}f} to {high:.{digits}f})"


def with_intervals(
    test: pw.Dataset, found: Sequence[pw.Detections], *figures: str, draws: int = 60
) -> str:
    """Figures of `score_detections`, each with its interval."""
    rng = np.random.default_rng(0)
    picks = [rng.integers(len(test), size=len(test)) for _ in range(draws)]
    whole = score_detections(test, found).mean
    drawn = [
        score_detections([test[i] for i in draw], [found[i] for i in draw]).mean for draw in picks
    ]
    cells = []
    for name in figures:
        low, high = np.percentile([getattr(resampled, name) for resampled in drawn], [2.5, 97.5])
        cells.append(f"{getattr(whole, name):.3f} ({low:.2f} to {high:.2f})")
    return " / ".join(cells)


# A child's peak memory starts from its parent's, so a small process stands between the two.
_MEASURER = """
import os, subprocess, sys, time
start = time.perf_counter()
child = subprocess.Popen(sys.argv[1:], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
_, status, usage = os.wait4(child.pid, 0)
print(status, time.perf_counter() - start, usage.ru_maxrss)
"""


def command(*arguments, **environment) -> tuple[float, float]:
    """The seconds and peak megabytes of one whole process."""
    line = [sys.executable, "-m", "partwise", *map(str, arguments)]
    report = subprocess.check_output(
        [sys.executable, "-c", _MEASURER, *line], env=os.environ | environment
    )
    status, took, peak = map(float, report.split())
    assert status == 0, line
    return took, peak / (1e6 if sys.platform == "darwin" else 1e3)
