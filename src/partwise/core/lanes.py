"""Eight or sixteen float32 lanes as one value inside kernels.

Lanes take ``+ - * /`` and ``< >`` with lanes of their own width or with numbers. Everything is
portable LLVM vector IR, which is split into as many registers as the processor needs: so sixteen
lanes suit loops that hold few values, and eight suit those that hold many. Arrays must be
C-contiguous and are addressed by flat index, whatever their shape.
"""

import operator
from collections.abc import Callable, Sequence
from typing import Any

import numba
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

LANES, WIDE = 8, 16
Lanes = Any  # for annotations: the type exists only in compiled code

_INT = ir.IntType(32)
_HALF = LANES // 2


class _Vector(types.Type):
    element: Any

    def __init__(self, count: int) -> None:
        super().__init__(f"{type(self).__name__}{count}")
        self.count, self.ir = count, ir.VectorType(self.element, count)


class _Lanes(_Vector):
    element = ir.FloatType()


class _Mask(_Vector):
    element = ir.IntType(1)


for _kind in (_Lanes, _Mask):
    register_model(_kind)(lambda manager, kind: models.PrimitiveModel(manager, kind, kind.ir))
_lanes = _Lanes(LANES)


def _common(*kinds: Any) -> _Lanes | None:
    """The lanes that these operands combine to, if they do."""
    counts = {kind.count for kind in kinds if isinstance(kind, _Vector)}
    known = all(isinstance(kind, _Vector | types.Number) for kind in kinds)
    return _Lanes(counts.pop()) if known and len(counts) == 1 else None


def _shuffle(builder: Any, left: Any, right: Any, order: Sequence[int]) -> Any:
    return builder.shuffle_vector(left, right, ir.VectorType(_INT, len(order))(list(order)))


def _lanewise(emit: Callable[..., Any]) -> Callable[..., Any]:
    """Generate an operation whose numbers are first copied into every lane."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        def widen(value: Any, kind: Any) -> Any:
            if isinstance(kind, _Vector):
                return value
            lanes = _Lanes(signature.return_type.count)
            number = context.cast(builder, value, kind, types.float32)
            first = builder.insert_element(lanes.ir(None), number, _INT(0))
            return _shuffle(builder, first, first, [0] * lanes.count)

        return emit(builder, *map(widen, values, signature.args))

    return generate


def _call(builder: Any, name: str, value: Any) -> Any:
    kind = ir.FunctionType(value.type, [value.type])
    full_name = f"llvm.{name}.v{value.type.count}f32"
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, full_name), [value])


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
        lanes = _common(left, right)
        return lanes and result(lanes.count)

    type_callable(operation)(lambda context: typer)
    for sides in ((_Lanes, _Lanes), (_Lanes, types.Number), (types.Number, _Lanes)):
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
        _overload(_operation, _Lanes, _arithmetic(_name))
_overload(operator.lt, _Mask, lambda builder, left, right: builder.fcmp_ordered("<", left, right))
_overload(operator.gt, _Mask, lambda builder, left, right: builder.fcmp_ordered(">", left, right))


def _unary(name: str) -> Any:
    def typer(_: Any, value: Any) -> Any:
        return value(value), _lanewise(lambda builder, lanes: _call(builder, name, lanes))

    return intrinsic(typer)


def _extreme(comparison: str) -> Any:
    def emit(builder: Any, left: Any, right: Any) -> Any:
        return builder.select(builder.fcmp_ordered(comparison, left, right), left, right)

    def typer(_: Any, left: Any, right: Any) -> Any:
        lanes = _common(left, right)
        return lanes and (lanes(left, right), _lanewise(emit))

    return intrinsic(typer)


sqrt, floor, absolute = _unary("sqrt"), _unary("floor"), _unary("fabs")
minimum, maximum = _extreme("<"), _extreme(">")


def _splatter(count: int) -> Any:
    def typer(_: Any, number: Any) -> Any:
        return _Lanes(count)(number), _lanewise(lambda builder, lanes: lanes)

    return intrinsic(typer)


@intrinsic
def lane_numbers(_: Any) -> Any:
    """0 to 7."""
    return _lanes(), _lanewise(lambda builder: _lanes.ir([float(lane) for lane in range(LANES)]))


splat, splat_wide = _splatter(LANES), _splatter(WIDE)  # the number in every lane


@intrinsic
def where(_: Any, mask: Any, chosen: Any, other: Any) -> Any:
    lanes = _common(mask, chosen, other)
    return lanes and (
        lanes(mask, chosen, other),
        _lanewise(lambda builder, *values: builder.select(*values)),
    )


@intrinsic
def lower_half(_: Any) -> Any:
    """The mask of the first four of eight lanes."""
    mask = _Mask(LANES)
    return mask(), _lanewise(lambda builder: mask.ir([int(lane < _HALF) for lane in range(LANES)]))


@intrinsic
def lane_bits(_: Any, mask: Any) -> Any:
    """A whole number with one bit set for each true lane; so it is true if any lane is."""

    def emit(builder: Any, value: Any) -> Any:
        return builder.zext(builder.bitcast(value, ir.IntType(mask.count)), ir.IntType(64))

    return types.int64(mask), _lanewise(emit)


@intrinsic
def lowest_bit(_: Any, bits: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.cttz(values[0], ir.IntType(1)(0))

    return types.int64(types.int64), generate


@intrinsic
def lane_index(_: Any, lanes: Any, lane: Any) -> Any:
    """One lane, truncated to a whole number."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.extract_element(
            builder.fptosi(values[0], ir.VectorType(_INT, lanes.count)), values[1]
        )

    return types.int32(lanes, types.intp), generate


@intrinsic
def total(_: Any, lanes: Any) -> Any:
    """The sum of the lanes, added in a fixed order."""

    def emit(builder: Any, value: Any) -> Any:
        while half := value.type.count // 2:
            low = _shuffle(builder, value, value, range(half))
            value = builder.fadd(low, _shuffle(builder, value, value, range(half, 2 * half)))
        return builder.extract_element(value, _INT(0))

    return types.float32(lanes), _lanewise(emit)


def _loader(count: int) -> Any:
    def typer(_: Any, array: Any, index: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            pointer = _pointer(context, builder, array, count, *values)
            if array.dtype == types.uint8:
                return builder.uitofp(builder.load(pointer, align=1), signature.return_type.ir)
            return builder.load(pointer, align=4)

        signature = _Lanes(count)(array, types.intp)
        return (signature, generate) if _is_flat(array, types.float32, types.uint8) else None

    return intrinsic(typer)


load, load_wide = _loader(LANES), _loader(WIDE)  # array.flat[index : index + count], as floats


@intrinsic
def load_halves(_: Any, array: Any, low: Any, high: Any) -> Any:
    """Four values from ``low`` on, then four from ``high`` on."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        first, second = (
            builder.load(_pointer(context, builder, array, _HALF, values[0], index), align=4)
            for index in values[1:]
        )
        return _shuffle(builder, first, second, range(LANES))

    signature = _lanes(array, types.intp, types.intp)
    return (signature, generate) if _is_flat(array, types.float32) else None


@intrinsic(prefer_literal=True)
def load_quarters(_: Any, array: Any, index: Any, phase: Any) -> Any:
    """``array.flat[index + phase : index + 32 : 4]``, for a constant phase."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        block = builder.load(_pointer(context, builder, array, 4 * LANES, *values[:2]), align=4)
        return _shuffle(builder, block, block, range(phase.literal_value, 4 * LANES, 4))

    usable = _is_flat(array, types.float32) and isinstance(phase, types.IntegerLiteral)
    return (_lanes(array, types.intp, phase), generate) if usable else None


@intrinsic
def pick(_: Any, left: Any, right: Any, order: Any) -> Any:
    """Lanes of ``left`` (0 to 7) and ``right`` (8 to 15). A constant order becomes one shuffle."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        both, picked = _shuffle(builder, values[0], values[1], range(WIDE)), _lanes.ir(None)
        for lane, source in enumerate(cgutils.unpack_tuple(builder, values[2])):
            picked = builder.insert_element(
                picked, builder.extract_element(both, source), _INT(lane)
            )
        return picked

    return _lanes(_lanes, _lanes, types.UniTuple(types.intp, LANES)), generate


@intrinsic
def load_pairs(_: Any, array: Any, start: Any, rows: Any, pitch: Any, columns: Any) -> Any:
    """For each lane, ``array.flat[start + rows * pitch + columns]``; and the values after those."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        whole = ir.VectorType(_INT, LANES)
        step = builder.insert_element(whole(None), builder.trunc(values[3], _INT), _INT(0))
        places = builder.mul(
            builder.fptosi(values[2], whole), _shuffle(builder, step, step, [0] * LANES)
        )
        places = builder.add(places, builder.fptosi(values[4], whole))
        parts = []
        for lane in range(LANES):
            place = builder.sext(builder.extract_element(places, _INT(lane)), values[1].type)
            pointer = _pointer(context, builder, array, 2, values[0], builder.add(values[1], place))
            parts.append(builder.load(pointer, align=4))
        while len(parts) > 2:
            order = range(2 * parts[0].type.count)
            parts = [
                _shuffle(builder, a, b, order) for a, b in zip(parts[::2], parts[1::2], strict=True)
            ]
        halves = [_shuffle(builder, parts[0], parts[1], range(phase, WIDE, 2)) for phase in (0, 1)]
        return context.make_tuple(builder, signature.return_type, halves)

    signature = types.UniTuple(_lanes, 2)(array, types.intp, _lanes, types.intp, _lanes)
    return (signature, generate) if _is_flat(array, types.float32) else None


@intrinsic
def load_rectangles(_: Any, array: Any, a: Any, b: Any, c: Any, d: Any) -> Any:
    """``a - b - c + d`` of sixteen int32 values from each index on. It may wrap on the way."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        first, second, third, fourth = (
            builder.load(_pointer(context, builder, array, WIDE, values[0], index), align=4)
            for index in values[1:]
        )
        sums = builder.sub(builder.add(first, fourth), builder.add(second, third))
        return builder.sitofp(sums, signature.return_type.ir)

    signature = _Lanes(WIDE)(array, *[types.intp] * 4)
    return (signature, generate) if _is_flat(array, types.int32) else None


@intrinsic
def has_bit(_: Any, array: Any, start: Any, numbers: Any) -> Any:
    """For each lane's number, from 0 to 255: that bit of eight int32 words from ``start`` on."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        whole = ir.VectorType(_INT, numbers.count)
        places = builder.fptosi(values[2], whole)

        def is_set(bits: Any, bit: int) -> Any:
            return builder.icmp_signed("!=", builder.and_(bits, whole(bit)), whole(0))

        words = []
        for word in range(8):
            index = builder.add(values[1], values[1].type(word))
            value = builder.load(_pointer(context, builder, array, 1, values[0], index))
            first = builder.insert_element(whole(None), value, _INT(0))
            words.append(_shuffle(builder, first, first, [0] * numbers.count))
        for bit in (32, 64, 128):
            pairs = zip(words[::2], words[1::2], strict=True)
            words = [builder.select(is_set(places, bit), high, low) for low, high in pairs]
        return is_set(builder.lshr(words[0], builder.and_(places, whole(31))), 1)

    signature = _Mask(numbers.count)(array, types.intp, numbers)
    return (signature, generate) if _is_flat(array, types.int32) else None


@intrinsic
def store(_: Any, array: Any, index: Any, lanes: Any) -> Any:
    """``array.flat[index : index + count] = lanes``, truncated if the array is int32."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        value = values[2]
        if array.dtype == types.int32:
            value = builder.fptosi(value, ir.VectorType(_INT, lanes.count))
        builder.store(value, _pointer(context, builder, array, lanes.count, *values[:2]), align=4)

    signature = types.void(array, types.intp, lanes)
    return (signature, generate) if _is_flat(array, types.float32, types.int32) else None


@intrinsic
def prefetch(_: Any, array: Any, index: Any) -> Any:
    """Start bringing ``array.flat[index]`` into the second-level cache. Any index is safe."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        data = context.make_array(array)(context, builder, values[0]).data
        address = builder.bitcast(builder.gep(data, [values[1]]), cgutils.voidptr_t)
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, _INT, _INT, _INT])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(function, [address, _INT(0), _INT(2), _INT(1)])

    return types.void(array, types.intp), generate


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
