"""Seeded scenes for shape matching: a random shape in clutter, a quarter of it hidden."""

from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageDraw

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
