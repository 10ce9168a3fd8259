"""Loops in an ONNX graph, for work whose amount depends on the picture."""

import itertools
from collections.abc import Callable
from typing import Any

from onnx import TensorProto, helper

from partwise.network.graph import Graph, Tensor


class LoopingGraph(Graph):
    """A `Graph` with loops. Their bodies may use any tensor that was made before them."""

    def __init__(self) -> None:
        super().__init__()
        self._serials = itertools.count()

    def _new_tensor(self, kind: str) -> Tensor:
        return Tensor(self, f"{kind}_{next(self._serials)}")

    def op(self, kind: str, *inputs: Any, **attributes: Any) -> Tensor:
        """Nodes move into the bodies of loops, so their places cannot serve as names."""
        super().op(kind, *inputs, **attributes)
        result = self._new_tensor(kind)
        self._model.graph.node[-1].output[0] = result.name
        return result

    def sort(self, values: Tensor) -> Tensor:
        """The indices of a vector's values, largest first. Equal ones keep their order."""
        ranked = self.op("TopK", values, values.op("Shape"))
        order = Tensor(self, f"{ranked.name}_order")
        self._model.graph.node[-1].output.append(order.name)
        return order

    def doubles(self, values: list[float]) -> Tensor:
        """A vector that is not rounded to float32."""
        vector = helper.make_tensor("", TensorProto.DOUBLE, [len(values)], values)
        return self.op("Constant", value=vector)

    def repeat(self, count: Tensor, step: Callable[..., list[Tensor]], *state: Any) -> list[Tensor]:
        """``for number in range(count): state = step(number, *state)``, on tensors of floats."""
        nodes = self._model.graph.node
        start = len(nodes)
        number = self._new_tensor("number")
        proceed = self._new_tensor("proceed")
        before = [self._new_tensor("state") for _ in state]
        after = [tensor.op("Identity") for tensor in step(number, *before)]
        still_proceed = proceed.op("Identity")

        def declare(flag: Tensor, floats: list[Tensor]) -> list[Any]:
            return [
                helper.make_tensor_value_info(flag.name, TensorProto.BOOL, []),
                *(helper.make_tensor_value_info(t.name, TensorProto.FLOAT, None) for t in floats),
            ]

        counter = helper.make_tensor_value_info(number.name, TensorProto.INT64, [])
        inputs = [counter, *declare(proceed, before)]
        body = helper.make_graph(nodes[start:], number.name, inputs, declare(still_proceed, after))
        del nodes[start:]
        always = self.constant(1).op("Cast", to=TensorProto.BOOL)
        self.op("Loop", count, always, *state, body=body)
        results = [self._new_tensor("result") for _ in state]
        nodes[-1].output[:] = [tensor.name for tensor in results]
        return results
