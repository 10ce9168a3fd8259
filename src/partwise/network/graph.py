"""Writing a computation as arithmetic, and running it with ONNX Runtime or saving it as ONNX."""

import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from partwise.network import messages

_OPSET = 17
_IR_VERSION = 8  # the oldest that has this opset, so that older runtimes read the file too


@dataclass(frozen=True)
class Tensor:
    """A value in a `Graph`. Python's floats stand for float32, and its ints for int64."""

    graph: "Graph"
    name: str

    def op(self, kind: str, *others: Any, **attributes: Any) -> "Tensor":
        """Apply the ONNX operator ``kind``, with this as its first input."""
        return self.graph.op(kind, self, *others, **attributes)

    def __add__(self, other: Any) -> "Tensor":
        return self.op("Add", other)

    def __sub__(self, other: Any) -> "Tensor":
        return self.op("Sub", other)

    def __mul__(self, other: Any) -> "Tensor":
        return self.op("Mul", other)

    def __truediv__(self, other: Any) -> "Tensor":
        return self.op("Div", other)

    def __gt__(self, other: Any) -> "Tensor":
        return self.op("Greater", other)

    def __lt__(self, other: Any) -> "Tensor":
        return self.op("Less", other)

    def __and__(self, other: Any) -> "Tensor":
        return self.op("And", other)

    def as_floats(self) -> "Tensor":
        return self.op("Cast", to=messages.FLOAT)

    def as_ints(self) -> "Tensor":
        return self.op("Cast", to=messages.INT64)

    def columns(self, start: int, stop: int) -> "Tensor":
        """``self[..., start:stop]``"""
        return self.op("Slice", [start], [stop], [-1])

    def rows(self, indices: Any) -> "Tensor":
        """``self[indices]``"""
        return self.op("Gather", indices)

    def sum(self, axis: int, keepdims: bool = False) -> "Tensor":
        return self.op("ReduceSum", [axis], keepdims=int(keepdims))


class Graph:
    """An ONNX graph under construction."""

    def __init__(self) -> None:
        self._model = messages.new_model(ir_version=_IR_VERSION, producer_name="partwise")
        self._model.opset_import.add(version=_OPSET)
        self._model.graph.name = "partwise"
        self._shared: dict[int, tuple[Any, Tensor]] = {}

    def input(self, name: str, *shape: int | str) -> Tensor:
        messages.add_input(self._model.graph, name, shape)
        return Tensor(self, name)

    def constant(self, value: Any) -> Tensor:
        """An array that is used twice is stored once."""
        if isinstance(value, Tensor):
            return value
        if id(value) not in self._shared:
            name = f"constant{len(self._shared)}"
            messages.add_constant(self._model.graph, name, np.asarray(value))
            self._shared[id(value)] = value, Tensor(self, name)
        return self._shared[id(value)][1]

    def op(self, kind: str, *inputs: Any, **attributes: Any) -> Tensor:
        """None leaves out an optional input."""
        names = ["" if value is None else self.constant(value).name for value in inputs]
        result = f"{kind}{len(self._model.graph.node)}"
        messages.add_node(self._model.graph, kind, names, result, **attributes)
        return Tensor(self, result)

    def finish(self, outputs: Mapping[str, Tensor], notes: Mapping[str, str] | None = None) -> Any:
        """The ONNX model with these outputs, whose types the runtime infers."""
        for name, tensor in outputs.items():
            messages.add_node(self._model.graph, "Identity", [tensor.name], name)
            self._model.graph.output.add(name=name)
        for key, note in (notes or {}).items():
            self._model.metadata_props.add(key=key, value=note)
        return self._model


class Program:
    """A graph that is built at its first use, and again after pickling.

    Each run stays on the calling thread and releases the GIL, so callers spread the work.
    """

    def __init__(self, build: Callable[[], Any]) -> None:
        self._build = build
        self._session: Any = None
        self._building = threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        return Program, (self._build,)

    def __call__(self, **inputs: NDArray[Any]) -> list[NDArray[Any]]:
        with self._building:
            self._session = self._session or _start_session(self._build())
        return self._session.run(None, inputs)


def _start_session(model: Any) -> Any:
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.enable_mem_pattern = False  # it would keep a plan for every size of picture
    options.log_severity_level = 3
    return onnxruntime.InferenceSession(
        model.SerializeToString(), options, providers=["CPUExecutionProvider"]
    )
