"""ONNX's protocol buffers. Importing its whole package would take most of a second."""

import functools
import importlib.util
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

FLOAT, INT64 = 1, 7  # ONNX's codes of types
# For each type of attribute: the field that holds it, and ONNX's name of its kind.
_ATTRIBUTES = {
    "int": ("i", "INT"),
    "float": ("f", "FLOAT"),
    "str": ("s", "STRING"),
    "list": ("ints", "INTS"),
    "TensorProto": ("t", "TENSOR"),
    "GraphProto": ("g", "GRAPH"),
}


@functools.cache
def _schema() -> Any:
    package = importlib.util.find_spec("onnx")
    assert package and package.origin
    path = Path(package.origin).with_name("onnx_ml_pb2.py")
    spec = importlib.util.spec_from_file_location("onnx.onnx_ml_pb2", path)
    assert spec and spec.loader
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def new_model(**fields: Any) -> Any:
    return _schema().ModelProto(**fields)


def add_input(graph: Any, name: str, shape: tuple[int | str, ...]) -> None:
    """Of floats. A length that has a name may vary."""
    lengths = [{"dim_param" if isinstance(side, str) else "dim_value": side} for side in shape]
    graph.input.add(
        name=name, type={"tensor_type": {"elem_type": FLOAT, "shape": {"dim": lengths}}}
    )


def add_constant(graph: Any, name: str, array: NDArray[Any]) -> None:
    kind, dtype = (FLOAT, "<f4") if array.dtype.kind == "f" else (INT64, "<i8")
    content = array.astype(dtype).tobytes()
    graph.initializer.add(name=name, dims=array.shape, data_type=kind, raw_data=content)


def add_node(graph: Any, kind: str, inputs: list[str], output: str, **attributes: Any) -> None:
    node = graph.node.add(op_type=kind, input=inputs, output=[output])
    for name, value in attributes.items():
        field, code = _ATTRIBUTES[type(value).__name__]
        content = value.encode() if isinstance(value, str) else value
        node.attribute.add(name=name, type=code, **{field: content})
