"""Writing a model for another runtime."""

from pathlib import Path
from typing import Any

from partwise.core.errors import require, require_fitted
from partwise.core.files import PathLike, replacing


def export(model: Any, path: PathLike, label: str | None = None) -> None:
    """Write a votes model as ONNX, or a cascade for ``cv2.CascadeClassifier``.

    The ONNX graph takes ``image``, of shape (height, width, channels) and type float32, from 0 to
    255. It gives the ``boxes``, ``scores`` and ``labels`` of `detect` at the model's thresholds.
    Labels are indices into the JSON list ``classes`` in its metadata. It gives no masks.

    Parameters
    ----------
    model : VotingDetector or CascadeDetector
        The first without added stages, or the second with one window shape for the class.
    path : str or Path
        A name that ends in ``.onnx`` asks for ONNX.
    label : str, optional
        The class to write, if a cascade has several.

    Examples
    --------
    >>> pw.export(pw.load("face"), "face.xml")
    """
    if Path(path).suffix.lower() == ".onnx":
        _write_onnx(model, path, label)
        return
    from partwise.io.opencv_xml import write_cascade

    require(
        model.method != "votes", f"{path}: a votes model is written as ONNX. End the name in .onnx."
    )
    write_cascade(model, path, label)


def _write_onnx(model: Any, path: PathLike, label: str | None) -> None:
    from partwise.methods.votes.onnx_export import detector_graph

    remedy = "End the name in .xml." if model.method == "cascade" else "Train with --method votes."
    require(
        model.method == "votes",
        f"Only a votes model can be written as ONNX, not {model.method}. {remedy}",
    )
    require_fitted(model, "classes_")
    require(label is None, "An ONNX file holds all classes. --label is for cascades.")
    require(
        not model.stages,
        f"An ONNX file cannot hold stages, and this model has {', '.join(model.stages)}. Train "
        "without them.",
    )
    require(
        model.turning_ != "predicted",
        "An ONNX file holds upright boxes alone, and this model finds turned ones.",
    )
    content = detector_graph(model).SerializeToString()
    with replacing(path) as stream:
        stream.write(content)
