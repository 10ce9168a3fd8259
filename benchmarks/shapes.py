"""Seeded scenes for shape matching: one shape half lost in clutter, and trays of equal parts."""

import math
from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageDraw
from scipy.ndimage import gaussian_filter
from scipy.spatial import KDTree

from partwise.core.boxes import rotation

_FINE = 3  # shapes are drawn this much larger, then reduced


def _polygon(size: tuple[int, int], points: np.ndarray) -> Image.Image:
    mask = Image.new("L", (size[0] * _FINE, size[1] * _FINE))
    ImageDraw.Draw(mask).polygon((points * _FINE).ravel().tolist(), 255)
    return mask.reduce(_FINE)


def posed_shape(
    seed: int, photographs: Sequence[np.ndarray]
) -> tuple[Image.Image, Image.Image, np.ndarray]:
    """A template with a shape 120 px across, a 640x480 scene, and the true (x, y, angle, scale)."""
    rng = np.random.default_rng(seed)

    def random_shape() -> np.ndarray:
        turn = (np.arange(9) + rng.uniform(-0.35, 0.35, 9)) * 2 * np.pi / 9
        points = rng.uniform(0.4, 1, (9, 1)) * np.column_stack([np.cos(turn), np.sin(turn)])
        return (
            (points - (points.min(axis=0) + points.max(axis=0)) / 2)
            * 120
            / np.ptp(points, axis=0).max()
        )

    def paste(points: np.ndarray) -> None:
        mask = _polygon(scene.size, points)
        beneath = np.asarray(scene)[np.asarray(mask) > 0].mean()
        scene.paste(0 if beneath > 128 else 255, mask=mask)

    scene = Image.fromarray(photographs[seed % len(photographs)]).convert("L")
    for _ in range(6):
        paste(random_shape() * rng.uniform(0.4, 1.2) + rng.uniform(0, [640, 480]))
    # The shape differs from all clutter by 30 grey levels, or more of it would be hidden.
    scene = scene.point(lambda value: 30 + value * 195 // 255)
    shape, clutter = random_shape(), scene.copy()
    pose = np.array([*rng.uniform(100, [540, 380]), rng.uniform(-180, 180), rng.uniform(0.8, 1.3)])
    placed = pose[3] * shape @ rotation(pose[2]).T + pose[:2]
    paste(placed)
    # The clutter comes back over a half-plane that holds a quarter of the outline.
    outline = np.concatenate(
        [
            np.linspace(a, b, round(np.hypot(*(b - a))))
            for a, b in zip(placed, np.roll(placed, 1, axis=0), strict=True)
        ]
    )
    normal = rotation(rng.uniform(0, 360))[0]
    y, x = np.mgrid[:480, :640]
    hidden = x * normal[0] + y * normal[1] > np.quantile(outline @ normal, 0.75)
    pixels = np.where(hidden, clutter, scene) + rng.normal(0, 3, hidden.shape)
    return (
        _polygon((140, 140), shape + 70),
        Image.fromarray(pixels.clip(0, 255).astype(np.uint8)),
        pose,
    )


def is_found(matches, pose: np.ndarray) -> bool:
    """Whether the best match lies within 2 px, 2 degrees and 3%."""
    if not len(matches):
        return False
    turn = abs((matches.angles[0] - pose[2] + 180) % 360 - 180)
    return (
        np.hypot(*(matches.points[0] - pose[:2])) <= 2
        and turn <= 2
        and abs(matches.scales[0] / pose[3] - 1) <= 0.03
    )


def _random_outline(kind: str, rng: np.random.Generator) -> np.ndarray:
    """With a radius of 1."""
    if kind == "irregular":
        turn = (np.arange(7) + rng.uniform(-0.3, 0.3, 7)) * 2 * np.pi / 7
        points = rng.uniform(0.45, 1, 7) * np.exp(1j * turn)
    else:
        count = 64 if kind == "round" else 4
        points = np.exp(2j * np.pi * (np.arange(count) + 0.5) / count)
    return points / np.abs(points).max()


def _cover(points: np.ndarray, side: int) -> np.ndarray:
    """How much of each pixel of a square a polygon about its centre covers."""
    corners = np.column_stack([points.real, points.imag]) + side / 2 - 0.5 / _FINE
    return np.asarray(_polygon((side, side), corners)) / 255


def tray(seed: int, kind: str | None = None) -> tuple[np.ndarray, np.ndarray, np.ndarray, float]:
    """A template, a scene of 1 to 400 equal shapes, their centres, and their radius.

    In half the scenes each shape is pushed towards the middle until it touches another. The light
    falls off by up to a half, and there is blur and noise.
    """
    rng = np.random.default_rng(seed)
    kind = kind or ("round", "square", "irregular")[seed % 3]
    count = round(400 ** rng.random())
    radius = rng.uniform(10, 22 if count > 60 else 45)
    outline = radius * _random_outline(kind, rng)
    patch = 2 * round(radius) + 10
    grid = math.ceil(math.sqrt(count))
    side = (grid + 1) * patch
    places = patch // 2 + patch * (np.indices((grid, grid)).reshape(2, -1).T)
    places = rng.permutation(places)[:count]
    middle = np.full(2, patch // 2 + patch * (grid // 2))
    covered, centres, touching = np.zeros((side, side)), [], rng.random() < 0.5
    for place in places[np.argsort(np.hypot(*(places - middle).T))]:
        shift = rng.uniform(-2, 2, 2)
        cover = _cover(outline * np.exp(1j * rng.uniform(0, 2 * np.pi)) + complex(*shift), patch)
        for x, y in np.linspace(place, middle, side * touching).round().astype(int):
            if (covered[y : y + patch, x : x + patch] + cover).max() > 1.3:
                break
            place = np.array([x, y])
        covered[place[1] : place[1] + patch, place[0] : place[0] + patch] += cover
        centres.append(place + patch / 2 + shift)
    ground, tone = rng.permutation([rng.uniform(20, 90), rng.uniform(160, 240)])
    ramp = np.indices((side, side)).transpose(1, 2, 0) @ rotation(rng.uniform(0, 360))[0]
    light = 1 - rng.uniform(0, 0.5) * (ramp - ramp.min()) / np.ptp(ramp)
    scene = gaussian_filter(
        light * (ground + (tone - ground) * covered.clip(0, 1)), rng.uniform(0, 1.5)
    )
    scene += rng.normal(0, rng.uniform(0, 8), scene.shape)
    template = ground + (tone - ground) * _cover(outline, patch)
    pictures = (picture.round().clip(0, 255).astype(np.uint8) for picture in (template, scene))
    return *pictures, np.array(centres), radius


def count_hits(points: np.ndarray, centres: np.ndarray, radius: float) -> int:
    """The centres that have a match within a fifth of the radius."""
    if not len(points):
        return 0
    return int((KDTree(points).query(centres)[0] < radius / 5).sum())
