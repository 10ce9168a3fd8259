"""Draw docs/figures/coins.jpg: a detector learns from eight coins, and counts all of them.

The picture is scikit-image's, of Greek coins from Pompeii in the Brooklyn Museum. The eight are
labelled by `find_circles`.
"""

from dataclasses import replace
from pathlib import Path

import numpy as np
from PIL import Image
from skimage import data

import partwise as pw
from partwise.methods.shapes.discs import as_discs

picture = Image.fromarray(data.coins()).resize((768, 606), Image.Resampling.BICUBIC)
corner = picture.crop((0, 0, 256, 606))
circles = pw.find_circles(data.coins()[:, :128], (18, 35))
circles = replace(circles, points=2 * circles.points, scales=2 * circles.scales)
labelled = as_discs(circles, corner.size)
sample = pw.Sample(corner, labelled.boxes, "coin", outlines=labelled.masks)
found = pw.VotingDetector(views=512).fit([sample]).detect(picture)
print(f"Learned from {len(circles)}, and found {len(found)}.")
print("Median area:", np.median(pw.measure(picture, found)["area"]))
pw.annotate(picture, found).save(
    Path(__file__).parent.parent / "docs/figures/coins.jpg", quality=88
)
