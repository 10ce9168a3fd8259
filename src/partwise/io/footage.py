"""A fixed camera's video or frames, labelled by what moves."""

from dataclasses import replace
from pathlib import Path

from partwise.core.dataset import Dataset, ImageLike
from partwise.core.errors import log, require
from partwise.imaging.motion import masks_from_motion
from partwise.io.folders import class_name, list_pictures, read_backgrounds
from partwise.io.frames import Frame, read_frames
from partwise.io.label_maps import without_label_maps
from partwise.io.masks import turned_by_masks

_MOST_FRAMES = 100  # of a video; neighbouring frames teach nearly the same


def read_motion(
    source: Path, labels: list[str] | None, negatives: Path | None, turned: bool
) -> Dataset:
    """The class is named after the file or the folder, unless ``labels`` names it."""
    require(len(labels or []) <= 1, "Motion tells no classes apart, so give at most one --label.")
    require(source.exists(), f"{source}: no such video or folder.")
    if source.is_dir():
        pictures = without_label_maps(list_pictures(source), source)
        samples = list(masks_from_motion(pictures, labels[0] if labels else class_name(source)))
    else:
        frames = _spread_frames(source)
        require(
            len(frames) > 1, f"{source}: --motion needs a video, a stack or a folder of frames."
        )
        images: list[ImageLike] = [frame.image for frame in frames]
        moving = masks_from_motion(images, labels[0] if labels else source.stem)
        samples = [
            replace(sample, name=f"{source}, frame {frame.number}")
            for sample, frame in zip(moving, frames, strict=True)
        ]
    dataset = Dataset(map(turned_by_masks, samples) if turned else samples)
    return dataset + read_backgrounds(negatives) if negatives else dataset


def _spread_frames(video: Path) -> list[Frame]:
    """From all over a video, whose length shows only at its end."""
    kept: list[Frame] = []
    step = 1
    for number, frame in enumerate(read_frames(video)):
        if number % step == 0:
            kept.append(frame)
        if len(kept) > _MOST_FRAMES:
            kept = kept[::2]
            step *= 2
    if step > 1:
        log.info(f"Using {len(kept)} frames of {video}: one in {step}.")
    return kept
