"""``partwise demo``: train and detect on photographs that scikit-image and Matplotlib ship."""

import time
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from partwise.cli import params
from partwise.cli.claims import claim, claim_model
from partwise.cli.console import counted, progress_bars, say

if TYPE_CHECKING:
    from PIL.Image import Image

    from partwise.core.dataset import Dataset

_SCENES = (
    "brick",
    "chelsea",
    "coffee",
    "coins",
    "grass",
    "gravel",
    "moon",
    "page",
    "rocket",
    "text",
)


def training_set() -> "Dataset":
    """100 faces from Labeled Faces in the Wild, 100 other crops, and scenes without people."""
    from skimage import data

    from partwise.core.dataset import Dataset, Sample

    crops = data.lfw_subset()
    faces = [Sample(crop, [[0, 0, *crop.shape]], "face") for crop in crops[:100]]
    scenes = [getattr(data, name)() for name in _SCENES]
    return Dataset(faces + [Sample(picture) for picture in [*crops[100:], *scenes]])


def portraits() -> "Image":
    """Eileen Collins and Grace Hopper, side by side. Neither is in the training set."""
    from matplotlib import cbook
    from PIL import Image
    from skimage import data

    picture = Image.new("RGB", (1024, 512))
    picture.paste(Image.fromarray(data.astronaut()))
    with Image.open(str(cbook.get_sample_data("grace_hopper.jpg", asfileobj=False))) as portrait:
        picture.paste(portrait, (512, 0))
    return picture


def demo(
    output: Annotated[Path, Option("--output", "-o", metavar="DIR", help="Where to write.")] = Path(
        "partwise-demo"
    ),
    jobs: params.Jobs = None,
) -> None:
    """Train a face detector on sample photographs, and try it on others."""
    from partwise.io.models import load
    from partwise.methods.hog.hog_detector import HOGDetector
    from partwise.plot.annotate import annotate, save_picture

    claim_model(output / "face.pw")
    claim(output / "portraits.jpg", output / "found.jpg", output / "ready-made.jpg")
    say("Training on 100 face crops of 25 x 25 pixels and 110 pictures without faces.")
    dataset = training_set()
    picture = portraits()
    start = time.perf_counter()
    with progress_bars():
        model = HOGDetector().fit(dataset, jobs=jobs)
    say(f"Trained in {time.perf_counter() - start:.1f} s.")
    found = model.detect(picture, min_size=60, jobs=jobs)
    model.save(output / "face.pw")
    save_picture(picture, output / "portraits.jpg")
    save_picture(annotate(picture, found), output / "found.jpg")
    say(
        f"Found {counted(len(found), 'face')} in a picture that it had not seen: "
        f"{output / 'found.jpg'}"
    )
    ready = load("face").detect(picture, jobs=jobs)
    save_picture(annotate(picture, ready), output / "ready-made.jpg")
    say(f"The ready-made face model found {len(ready)}: {output / 'ready-made.jpg'}")
    say(f"Try it on a photograph of yours: partwise detect face photo.jpg --draw {output}")
    say(
        f"To see what the first one learned: partwise explain {output / 'face.pw'} -o "
        f"{output / 'learned.png'}"
    )
