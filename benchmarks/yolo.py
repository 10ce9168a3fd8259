"""YOLO11n at 640 px on one thread, as a rival in speed. Its weights are random."""

import io
import os
import time

import numpy as np

SIDE = 640
PASSES = 100  # its default
_BATCH = 4


def _network():
    os.environ["YOLO_OFFLINE"] = "True"
    import torch
    from ultralytics.cfg import get_cfg
    from ultralytics.nn.tasks import DetectionModel

    torch.set_num_threads(1)
    network = DetectionModel("yolo11n.yaml", nc=1, verbose=False)
    network.args = get_cfg()
    return network


def training_seconds_a_picture() -> float:
    """CPU time for all passes. Loading, augmenting, descending and validating are left out."""
    import torch

    network = _network().train()
    batch = {
        "img": torch.rand(_BATCH, 3, SIDE, SIDE),
        "batch_idx": torch.arange(_BATCH).float(),
        "cls": torch.zeros(_BATCH, 1),
        "bboxes": torch.tensor([[0.5, 0.5, 0.3, 0.3]] * _BATCH),
    }
    times = []
    for _ in range(3):
        start = time.process_time()
        network.loss(batch)[0].sum().backward()
        times.append(time.process_time() - start)
    return PASSES * min(times) / _BATCH


def detector():
    """From a decoded picture to the raw boxes. Suppression is left out.

    The picture's longer side becomes 640 px, and the other is padded only to a whole stride.
    """
    import cv2
    import onnxruntime
    import torch

    network = _network().eval().fuse(verbose=False)
    network.model[-1].export = network.model[-1].dynamic = True
    network.model[-1].format = "onnx"
    graph = io.BytesIO()
    example = torch.zeros(1, 3, SIDE, SIDE)
    axes = {"images": {2: "height", 3: "width"}}
    torch.onnx.export(
        network, example, graph, input_names=["images"], dynamic_axes=axes, dynamo=False
    )
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(graph.getvalue(), options)
    cv2.setNumThreads(1)

    def detect(picture: np.ndarray) -> np.ndarray:
        zoom = SIDE / max(picture.shape[:2])
        resized = cv2.resize(picture, None, fx=zoom, fy=zoom)
        below, beside = (-side % 32 for side in resized.shape[:2])
        padded = cv2.copyMakeBorder(resized, 0, below, 0, beside, cv2.BORDER_CONSTANT)
        return session.run(None, {"images": cv2.dnn.blobFromImage(padded, 1 / 255)})[0]

    return detect
