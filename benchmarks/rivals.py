"""dlib's HOG trainer, with the data prepared so that it can use every box."""

import dlib
import numpy as np
from PIL import Image

import partwise as pw
from partwise.core.boxes import around, centres, clip, sizes

_PADDING = 0.2  # of the picture's longer side, so that windows may reach over its border
_WINDOW_AREA = 80 * 80


class DlibDetector:
    """dlib has one window shape and refuses boxes that it cannot match.

    So boxes are forced to the median shape, keeping whichever of height and area changes them
    less; pictures are padded; and boxes smaller than the window are left out.
    """

    def __init__(self, dataset: pw.Dataset) -> None:
        self.label = next(iter(dataset.counts()))
        extents = np.concatenate([sizes(sample.boxes) for sample in dataset])
        aspect = np.median(extents[:, 0] / extents[:, 1])
        self.images, self.boxes = [], []
        for sample in dataset:
            image, pad = _padded(sample.path)
            box_sizes = sizes(sample.boxes)
            heights = box_sizes[:, 1] if aspect < 0.5 else np.sqrt(box_sizes.prod(axis=1) / aspect)
            forced = around(centres(sample.boxes) + pad, heights[:, None] * [aspect, 1])
            usable = forced[heights**2 * aspect >= 0.8 * _WINDOW_AREA]
            self.images.append(image)
            self.boxes.append([dlib.rectangle(*box) for box in usable.round().astype(int).tolist()])

    def fit(self, c: float, threads: int) -> "DlibDetector":
        options = dlib.simple_object_detector_training_options()
        options.C, options.num_threads, options.add_left_right_image_flips = c, threads, True
        options.detection_window_size, options.upsample_limit = _WINDOW_AREA, 0
        self.detector = dlib.train_simple_object_detector(self.images, self.boxes, options)
        return self

    def detect(self, sample: pw.Sample) -> pw.Detections:
        image, pad = _padded(sample.path)
        found, scores, _ = dlib.fhog_object_detector.run_multiple([self.detector], image, 0, -2.0)
        boxes = np.array([[r.left(), r.top(), r.right() + 1, r.bottom() + 1] for r in found], float)
        size = image.shape[1] - 2 * pad, image.shape[0] - 2 * pad
        return pw.Detections(
            clip(boxes.reshape(-1, 4) - pad, size), scores, [self.label] * len(boxes)
        )[:100]


def _padded(path) -> tuple[np.ndarray, int]:
    image = np.asarray(Image.open(path).convert("RGB"))
    pad = round(_PADDING * max(image.shape))
    return np.pad(image, ((pad, pad), (pad, pad), (0, 0)), mode="edge"), pad
