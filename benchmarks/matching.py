"""Templates, circles and lines, on made scenes and beside OpenCV. One thread each.

The folder of data sets may hold the tests of meiqua/shape_based_matching as shape_based_matching/.
"""

import itertools
from pathlib import Path

import cv2
import numpy as np
from common import interval, photographs, race, ratio, run
from PIL import Image
from shapes import count_hits, is_found, posed_shape, tray

import partwise as pw

cv2.setNumThreads(1)


def poses(data: Path):
    clutter = photographs(data, (640, 480), 85)
    cases = (posed_shape(seed, clutter) for seed in range(200))
    found = ((pw.match_shape(*case[:2], scales=(0.8, 1.3), jobs=1), case[2]) for case in cases)
    hits = np.array(list(itertools.starmap(is_found, found)))
    yield (
        "`match`, 200 poses, a quarter hidden: within 2 px, 2 degrees and 3%",
        f"{hits.mean():.3f} {interval(lambda draw: hits[draw].mean(), 200)}",
    )


def _tally(scenes, find) -> np.ndarray:
    """Right, found and true objects."""
    found = [(find(scene), *scene[2:]) for scene in scenes]
    return np.sum([(count_hits(*each), len(each[0]), len(each[1])) for each in found], axis=0)


def trays(data: Path):
    right, found, true = _tally(
        map(tray, range(300)), lambda scene: pw.match_shape(*scene[:2], jobs=1).points
    )
    yield (
        f"300 trays, {true} parts: precision / recall",
        f"{right / found:.4f} / {right / true:.4f}",
    )


def parts(data: Path):
    """Each picture with its template, and the scales at which its own tests look."""
    folder = data / "shape_based_matching"
    housing = Image.open(folder / "case1/train.png").crop((130, 110, 400, 380))
    searches = [(housing, "case1/test.png", {}), (folder / "case2/train.png", "case2/test.png", {})]
    for name in ("1.jpg", "2.jpg", "3.png"):
        searches.append((folder / "case0/templ/circle.png", f"case0/{name}", {"scales": (0.1, 1)}))
    for template, name, options in searches:
        found = pw.match_shape(template, folder / name, **options)
        yield f"{name}: matches", str(found.points.round().astype(int).tolist())


def _greys(data: Path, size: tuple[int, int], count: int = 6) -> list[np.ndarray]:
    return [cv2.cvtColor(photo, cv2.COLOR_RGB2GRAY) for photo in photographs(data, size, count)]


def match_speed(data: Path):
    quarters = _greys(data, (512, 512), 4)
    picture = np.block([quarters[:2], quarters[2:]])
    shape = posed_shape(0, photographs(data, (640, 480), 1))[0]
    for side in (60, 120, 240):
        template = np.array(shape.resize((side * 7 // 6,) * 2))
        matcher = pw.ShapeMatcher(template, scales=(1, 1))
        ours, theirs = race(
            lambda matcher=matcher: matcher.match(picture, jobs=1),
            lambda template=template: cv2.matchTemplate(picture, template, cv2.TM_CCOEFF_NORMED),
        )
        calls = f"{ours / theirs:.1f} ({1e3 * ours:.0f} ms against {1e3 * theirs:.0f} ms)"
        yield f"A prepared {side} px shape, whole turn, 1024x1024: calls of `matchTemplate`", calls


def _opencv_circles(method, resolution, canny, strictness):
    def find(scene):
        _, picture, _, radius = scene
        radii = {"minRadius": int(0.7 * radius), "maxRadius": int(1.4 * radius) + 1}
        found = cv2.HoughCircles(
            picture, method, resolution, 1.5 * radius, param1=canny, param2=strictness, **radii
        )
        return np.empty((0, 2)) if found is None else found.reshape(-1, 3)[:, :2] + 0.5

    return find


def _in_clutter(scene, photo):
    """The tray laid over a photograph, which shows through it."""
    template, picture, centres, radius = scene
    photo = cv2.resize(photo, picture.shape[::-1])
    return template, cv2.addWeighted(picture, 0.6, photo, 0.4, 0), centres, radius


def circles(data: Path):
    """OpenCV gets the settings with its best F1 on these very scenes."""
    plain = [tray(seed, "round") for seed in range(24)]
    cluttered = list(map(_in_clutter, plain, _greys(data, (640, 480), len(plain))))
    rivals = {
        "HOUGH_GRADIENT": itertools.product(
            [cv2.HOUGH_GRADIENT], (1, 1.5), (60, 120), (12, 18, 26)
        ),
        "HOUGH_GRADIENT_ALT": itertools.product(
            [cv2.HOUGH_GRADIENT_ALT], (1.5,), (150, 300), (0.4, 0.6, 0.8)
        ),
    }
    rivals = {name: [_opencv_circles(*row) for row in rows] for name, rows in rivals.items()}

    def ours(scene):
        return pw.find_circles(scene[1], (0.7 * scene[3], 1.4 * scene[3]), jobs=1).points

    for title, scenes in (("trays", plain), ("trays over photographs", cluttered)):

        def f1(find, scenes=scenes):
            right, found, true = _tally(scenes, find)
            return 2 * right / (found + true)

        for name, settings in rivals.items():
            rival = max(settings, key=f1)
            runs = [
                lambda find=find, scenes=scenes: list(map(find, scenes)) for find in (ours, rival)
            ]
            speed = ratio(*np.divide(race(*runs, rounds=3), len(scenes)))
            yield (
                f"Circles in {title}, against `{name}`",
                f"{speed}; F1 {f1(ours):.3f} against {f1(rival):.3f}",
            )


def lines(data: Path):
    maps = [cv2.Canny(picture, 100, 200) for picture in _greys(data, (640, 480))]
    times = race(
        lambda: [pw.hough_lines(edges, min_votes=120) for edges in maps],
        lambda: [cv2.HoughLines(edges, 1, np.pi / 180, 120) for edges in maps],
    )
    yield "Lines against `HoughLines`, on the same edge maps", ratio(*np.divide(times, len(maps)))


if __name__ == "__main__":
    run(__doc__, [poses, trays, parts, match_speed, circles, lines])
