"""Eight float32 lanes as one value inside kernels.

Lanes take ``+ - * /`` and ``< >`` with other lanes or with numbers. Everything is portable LLVM
vector IR, which becomes one AVX register or two NEON registers. Arrays must be C-contiguous and
are addressed by flat index, whatever their shape.
"""

import operator
from collections.abc import Callable, Sequence
from typing import Any

import numba
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

LANES = 8
Lanes = Any  # for annotations: the type exists only in compiled code

_INT = ir.IntType(32)
_VECTOR = ir.VectorType(ir.FloatType(), LANES)
_HALF = ir.VectorType(ir.FloatType(), LANES // 2)


class _LanesType(types.Type):
    pass


class _MaskType(types.Type):
    pass


_lanes, _mask = _LanesType("lanes"), _MaskType("lane_mask")
register_model(_LanesType)(lambda manager, kind: models.PrimitiveModel(manager, kind, _VECTOR))
register_model(_MaskType)(
    lambda manager, kind: models.PrimitiveModel(manager, kind, ir.VectorType(ir.IntType(1), LANES))
)


def _shuffle(builder: Any, left: Any, right: Any, order: Sequence[int]) -> Any:
    return builder.shuffle_vector(left, right, ir.VectorType(_INT, len(order))(list(order)))


def _widen(context: Any, builder: Any, value: Any, kind: Any) -> Any:
    """Copy a number into every lane, and leave lanes and masks as they are."""
    if kind in (_lanes, _mask):
        return value
    number = context.cast(builder, value, kind, types.float32)
    first = builder.insert_element(_VECTOR(None), number, _INT(0))
    return _shuffle(builder, first, first, [0] * LANES)


def _lanewise(emit: Callable[..., Any]) -> Callable[..., Any]:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pairs = zip(values, signature.args, strict=True)
        return emit(builder, *(_widen(context, builder, *pair) for pair in pairs))

    return generate


def _call(builder: Any, name: str, value: Any) -> Any:
    kind = ir.FunctionType(_VECTOR, [_VECTOR])
    function = cgutils.get_or_insert_function(builder.module, kind, f"llvm.{name}.v{LANES}f32")
    return builder.call(function, [value])


def _pointer(context: Any, builder: Any, kind: Any, count: int, array: Any, index: Any) -> Any:
    view = context.make_array(kind)(context, builder, array)
    if numba.config.BOUNDSCHECK:
        last = builder.add(index, index.type(count - 1))
        for end in (index, last):
            with builder.if_then(builder.icmp_unsigned(">=", end, view.nitems), likely=False):
                context.call_conv.return_user_exc(builder, IndexError, ("lane out of bounds",))
    pointer = builder.gep(view.data, [index], inbounds=True)
    if count == 1:
        return pointer
    return builder.bitcast(
        pointer, ir.VectorType(context.get_data_type(kind.dtype), count).as_pointer()
    )


def _is_flat(array: Any, *dtypes: Any) -> bool:
    flat = isinstance(array, types.Array) and array.layout == "C"
    return flat and (not dtypes or array.dtype in dtypes)


def _overload(operation: Any, result: Any, emit: Callable[..., Any]) -> None:
    def typer(left: Any, right: Any) -> Any:
        known = all(side == _lanes or isinstance(side, types.Number) for side in (left, right))
        return result if known and _lanes in (left, right) else None

    type_callable(operation)(lambda context: typer)
    for sides in ((_lanes, _lanes), (_lanes, types.Number), (types.Number, _lanes)):
        lower_builtin(operation, *sides)(_lanewise(emit))


def _arithmetic(name: str) -> Callable[..., Any]:
    return lambda builder, left, right: getattr(builder, name)(left, right, flags=["contract"])


for _name, _operations in {
    "fadd": (operator.add, operator.iadd),
    "fsub": (operator.sub, operator.isub),
    "fmul": (operator.mul, operator.imul),
    "fdiv": (operator.truediv, operator.itruediv),
}.items():
    for _operation in _operations:
        _overload(_operation, _lanes, _arithmetic(_name))
_overload(operator.lt, _mask, lambda builder, left, right: builder.fcmp_ordered("<", left, right))
_overload(operator.gt, _mask, lambda builder, left, right: builder.fcmp_ordered(">", left, right))


def _unary(name: str) -> Any:
    def typer(_: Any, value: Any) -> Any:
        return _lanes(value), _lanewise(lambda builder, lanes: _call(builder, name, lanes))

    return intrinsic(typer)


def _extreme(comparison: str) -> Any:
    def emit(builder: Any, left: Any, right: Any) -> Any:
        return builder.select(builder.fcmp_ordered(comparison, left, right), left, right)

    def typer(_: Any, left: Any, right: Any) -> Any:
        return _lanes(left, right), _lanewise(emit)

    return intrinsic(typer)


sqrt, floor, absolute = _unary("sqrt"), _unary("floor"), _unary("fabs")
minimum, maximum = _extreme("<"), _extreme(">")


@intrinsic
def splat(_: Any, number: Any) -> Any:
    """The number in every lane."""
    return _lanes(number), _lanewise(lambda builder, lanes: lanes)


@intrinsic
def where(_: Any, mask: Any, chosen: Any, other: Any) -> Any:
    return _lanes(_mask, chosen, other), _lanewise(lambda builder, *values: builder.select(*values))


@intrinsic
def lower_half(_: Any) -> Any:
    """The mask of the first four lanes."""
    mask = ir.VectorType(ir.IntType(1), LANES)([int(lane < _HALF.count) for lane in range(LANES)])
    return _mask(), _lanewise(lambda builder: mask)


@intrinsic
def total(_: Any, lanes: Any) -> Any:
    """The sum of the lanes, added in a fixed order."""

    def emit(builder: Any, value: Any) -> Any:
        for half in (4, 2, 1):
            low = _shuffle(builder, value, value, range(half))
            value = builder.fadd(low, _shuffle(builder, value, value, range(half, 2 * half)))
        return builder.extract_element(value, _INT(0))

    return types.float32(_lanes), _lanewise(emit)


@intrinsic
def load(_: Any, array: Any, index: Any) -> Any:
    """``array.flat[index : index + 8]``"""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(_pointer(context, builder, array, LANES, *values), align=4)

    return (_lanes(array, types.intp), generate) if _is_flat(array, types.float32) else None


@intrinsic
def load_halves(_: Any, array: Any, low: Any, high: Any) -> Any:
    """Four values from ``low`` on, then four from ``high`` on."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        first, second = (
            builder.load(_pointer(context, builder, array, _HALF.count, values[0], index), align=4)
            for index in values[1:]
        )
        return _shuffle(builder, first, second, range(LANES))

    signature = _lanes(array, types.intp, types.intp)
    return (signature, generate) if _is_flat(array, types.float32) else None


@intrinsic
def store(_: Any, array: Any, index: Any, lanes: Any) -> Any:
    """``array.flat[index : index + 8] = lanes``, truncated if the array is int32."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        value = values[2]
        if array.dtype == types.int32:
            value = builder.fptosi(value, ir.VectorType(_INT, LANES))
        builder.store(value, _pointer(context, builder, array, LANES, *values[:2]), align=4)

    signature = types.void(array, types.intp, _lanes)
    return (signature, generate) if _is_flat(array, types.float32, types.int32) else None


@intrinsic
def peek(_: Any, array: Any, index: Any) -> Any:
    """``array.flat[index]``, without the test for a negative index."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(_pointer(context, builder, array, 1, *values))

    return (array.dtype(array, types.intp), generate) if _is_flat(array) else None


@intrinsic
def poke(_: Any, array: Any, index: Any, number: Any) -> Any:
    """``array.flat[index] = number``, without the test for a negative index."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        builder.store(values[2], _pointer(context, builder, array, 1, *values[:2]))

    return (types.void(array, types.intp, array.dtype), generate) if _is_flat(array) else None


@intrinsic
def transpose(
    _: Any, source: Any, start: Any, pitch: Any, out: Any, to: Any, out_pitch: Any
) -> Any:
    """Copy an 8 x 8 block, turning its rows into columns. A pitch is the step between rows."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        def row(kind: Any, number: int, array: Any, first: Any, pitch: Any) -> Any:
            index = builder.add(first, builder.mul(pitch, pitch.type(number)))
            return _pointer(context, builder, kind, LANES, array, index)

        rows = [builder.load(row(source, i, *values[:3]), align=4) for i in range(LANES)]
        # Each round swaps the two off-diagonal quarters of every block of twice this size.
        for size in (4, 2, 1):
            upper = [LANES + lane - size if lane & size else lane for lane in range(LANES)]
            lower = [lane + size for lane in upper]
            for i in (i for i in range(LANES) if not i & size):
                pair = rows[i], rows[i + size]
                rows[i], rows[i + size] = (_shuffle(builder, *pair, o) for o in (upper, lower))
        for i in range(LANES):
            builder.store(rows[i], row(out, i, *values[3:]), align=4)

    signature = types.void(source, types.intp, types.intp, out, types.intp, types.intp)
    usable = _is_flat(source, types.float32) and _is_flat(out, types.float32)
    return (signature, generate) if usable else None
