"""Moving lanes to and from arrays.

Offsets count the elements of a contiguous array of any shape. They are unchecked unless
NUMBA_BOUNDSCHECK is set, so arrays must be padded to whole lanes. `load`, `store` and
`store_picked` move any 4-byte elements, bit for bit.
"""

import numba
import numpy as np
from llvmlite import ir
from llvmlite.ir import Value
from numba import types
from numba.core import cgutils
from numba.core.errors import TypingError
from numba.core.types import Array, Integer, UniTuple
from numba.core.typing import Context
from numba.extending import intrinsic
from numpy.typing import DTypeLike

from scale_tsne._engine.jit.compiling import HAS_AVX2, HAS_AVX512

from .type import BIT, F32, FLOATS, I32, I64, INTEGERS, WIDTH, Code, Lanes, Lowered, lowered

_CACHE_LINE = 64  # bytes


def aligned_empty(shape: tuple[int, ...], dtype: DTypeLike) -> np.ndarray:
    """An array that begins on a cache line. NumPy's do not, so a load of 16 lanes is two."""
    size = int(np.prod(shape))
    room = np.empty(size + WIDTH, dtype)
    bytes_to_next_line = -room.ctypes.data % _CACHE_LINE
    skip = bytes_to_next_line // room.itemsize
    return room[skip : skip + size].reshape(shape)


def _pointer(
    code: Code, kind: Array, array: Value, offset: Value, element: ir.Type = F32, count: int = WIDTH
) -> Value:
    """The address of `count` elements from `offset` on."""
    if kind.layout != "C" or kind.dtype.bitwidth != 32:
        raise TypingError(f"lanes need a contiguous array of 4-byte elements, not {kind}")
    fields = code.fields(kind, array)
    if numba.config.BOUNDSCHECK:
        beyond = code.icmp_signed(">", code.add(offset, I64(count)), fields.nitems)
        before = code.icmp_signed("<", offset, I64(0))
        with code.if_then(code.or_(beyond, before)):
            message = "lanes are out of bounds"
            code.context.call_conv.return_user_exc(code.builder, IndexError, (message,))
    return code.bitcast(code.gep(fields.data, [offset]), ir.VectorType(element, count).as_pointer())


def _read(
    code: Code, kind: Array, array: Value, offset: Value, element: ir.Type = F32, count: int = WIDTH
) -> Value:
    return code.load(_pointer(code, kind, array, offset, element, count), align=4)


def _read_one(
    code: Code, kind: Array, array: Value, offset: Value, step: int, element: ir.Type = F32
) -> Value:
    pointer = _pointer(code, kind, array, code.add(offset, I64(step)), element, count=1)
    return code.load(code.bitcast(pointer, element.as_pointer()))


def _write(code: Code, kind: Array, array: Value, offset: Value, vector: Value) -> None:
    code.store(vector, _pointer(code, kind, array, offset, F32, vector.type.count), align=4)


@intrinsic
def load(_: Context, array: Array, offset: Integer) -> Lowered:
    return lowered(
        Lanes(1)(array, types.intp), lambda code, data, at: [_read(code, array, data, at)]
    )


@intrinsic
def load_parts(_: Context, axes: UniTuple, array: Array, offset: Integer) -> Lowered:
    """Parts that lie one after another."""

    def emit(code: Code, _: Value, data: Value, at: Value) -> list[Value]:
        return [
            _read(code, array, data, code.add(at, I64(part * WIDTH))) for part in range(len(axes))
        ]

    return lowered(Lanes(len(axes))(axes, array, types.intp), emit)


@intrinsic
def store(_: Context, array: Array, offset: Integer, value: Lanes) -> Lowered:
    """Write the parts one after another."""

    def emit(code: Code, data: Value, at: Value, lanes: Value) -> None:
        for index, part in enumerate(code.parts(lanes, value)):
            _write(code, array, data, code.add(at, I64(index * WIDTH)), part)

    return lowered(types.void(array, types.intp, value), emit)


@intrinsic
def store_weighted_totals(
    _: Context, array: Array, offset: Integer, weights: Lanes, value: Lanes
) -> Lowered:
    """Write one number for each part: the sum of its lanes times their weights.

    Left to itself, LLVM fuses the first additions with their products only on a CPU that holds half
    the lanes at once.
    """
    low, high = range(WIDTH // 2), range(WIDTH // 2, WIDTH)

    def emit(code: Code, data: Value, at: Value, factors: Value, lanes: Value) -> None:
        (factor,) = code.parts(factors, weights)
        for index, part in enumerate(code.parts(lanes, value)):
            lower, upper = (
                [code.shuffle(each, each, half) for each in (factor, part)] for half in (low, high)
            )
            pairs = code.intrinsic(
                f"llvm.fmuladd.v{len(low)}f32", lower[0].type, *lower, code.fmul(*upper)
            )
            single = code.insert_element(
                ir.VectorType(F32, 1)(None), code.fold(pairs, code.fadd), I32(0)
            )
            _write(code, array, data, code.add(at, I64(index)), single)

    return lowered(types.void(array, types.intp, weights, value), emit)


@intrinsic
def store_picked(_: Context, array: Array, offset: Integer, value: Lanes, bits: Integer) -> Lowered:
    """Write the lanes whose bits are set, side by side.

    The rest of the 16 places may be overwritten.
    """

    def emit(code: Code, data: Value, at: Value, lanes: Value, picked: Value) -> None:
        (vector,) = code.parts(lanes, value)
        if HAS_AVX512:
            mask = code.bitcast(code.trunc(picked, ir.IntType(WIDTH)), ir.VectorType(BIT, WIDTH))
            packed = code.intrinsic(
                f"llvm.x86.avx512.mask.compress.v{WIDTH}f32", FLOATS, vector, vector, mask
            )
            _write(code, array, data, at, packed)
            return
        target = code.bitcast(_pointer(code, array, data, at), F32.as_pointer())
        if HAS_AVX2:
            _store_picked_by_table(code, target, vector, picked)
            return
        left = cgutils.alloca_once_value(code.builder, picked)
        with cgutils.for_range(code.builder, code.ctpop(picked)) as loop:
            rest = code.load(left)
            code.store(
                code.extract_element(vector, code.cttz(rest, BIT(1))),
                code.gep(target, [loop.index]),
            )
            code.store(code.and_(rest, code.sub(rest, I64(1))), left)

    return lowered(types.void(array, types.intp, value, types.int64), emit)


def _store_picked_by_table(code: Code, target: Value, vector: Value, picked: Value) -> None:
    """Eight lanes at a time, in an order that their bits look up.

    A loop over the bits would be guessed wrongly.
    """
    floats = ir.VectorType(F32, 8)
    places = ir.VectorType(I32, 8)
    table = _picked_first_table(code.builder.module)
    for first in (0, 8):
        bits = code.and_(code.lshr(picked, I64(first)), I64(255))
        half = code.shuffle(vector, vector, range(first, first + 8))
        wanted = code.zext(code.load(code.gep(table, [I64(0), bits])), places)
        packed = code.intrinsic("llvm.x86.avx2.permps", floats, half, wanted)
        code.store(packed, code.bitcast(target, floats.as_pointer()), align=4)
        target = code.gep(target, [code.ctpop(bits)])


def _picked_first_table(module: ir.Module) -> Value:
    """For each byte, the eight lanes with those first whose bits are set. A module has it once."""
    name = "picked_first"
    if name in module.globals:
        return module.globals[name]
    order = ir.VectorType(ir.IntType(8), 8)
    orders = []
    for bits in range(256):
        picked = [lane for lane in range(8) if bits >> lane & 1]
        others = [lane for lane in range(8) if lane not in picked]
        orders.append(order(picked + others))
    return cgutils.global_constant(module, name, ir.ArrayType(order, 256)(orders))


@intrinsic
def find(_: Context, array: Array, offset: Integer, low: Integer, count: Integer) -> Lowered:
    """One bit for each of 16 integers that is among the `count` from `low` on."""

    def emit(code: Code, data: Value, at: Value, least: Value, span: Value) -> Value:
        above = code.sub(_read(code, array, data, at, I32), code.repeat(least))
        return code.as_bits(code.icmp_unsigned("<", above, code.repeat(span)))

    return lowered(types.int64(array, types.intp, types.uint32, types.uint32), emit)


@intrinsic
def broadcast(
    _: Context, axes: UniTuple, array: Array, offset: Integer, stride: Integer
) -> Lowered:
    """One point in every lane; its parts lie `stride` elements apart."""

    def emit(code: Code, _: Value, data: Value, at: Value, step: Value) -> list[Value]:
        places = [code.add(at, code.mul(step, I64(axis))) for axis in range(len(axes))]
        return [code.repeat(_read_one(code, array, data, place, 0)) for place in places]

    return lowered(Lanes(len(axes))(axes, array, types.intp, types.intp), emit)


@intrinsic
def transform(_: Context, array: Array, offset: Integer, points: Lanes) -> Lowered:
    """Each lane's point, multiplied by the square matrix at the offset."""

    def emit(code: Code, data: Value, at: Value, lanes: Value) -> list[Value]:
        parts, rows = code.parts(lanes, points), []
        for row in range(len(parts)):
            factors = [
                code.repeat(_read_one(code, array, data, at, row * len(parts) + c))
                for c in range(len(parts))
            ]
            rows.append(code.fmul(factors[0], parts[0]))
            for factor, part in zip(factors[1:], parts[1:], strict=True):
                rows[-1] = code.multiply_add(factor, part, rows[-1])
        return rows

    return lowered(points(array, types.intp, points), emit)


@intrinsic
def load_points(_: Context, axes: UniTuple, points: Array, row: Integer) -> Lowered:
    """Sixteen rows of an array with one column an axis."""
    count = len(axes)

    def emit(code: Code, _: Value, data: Value, first: Value) -> list[Value]:
        flat = _read(code, points, data, code.mul(first, I64(count)), F32, count * WIDTH)
        return [
            code.shuffle(flat, flat, range(axis, count * WIDTH, count)) for axis in range(count)
        ]

    return lowered(Lanes(count)(axes, points, types.intp), emit)


@intrinsic
def store_points(_: Context, points: Array, row: Integer, value: Lanes) -> Lowered:
    count = value.parts

    def emit(code: Code, data: Value, first: Value, lanes: Value) -> None:
        joined = code.join((code.parts(lanes, value) * 2)[:4])
        flat = code.shuffle(
            joined, joined, (axis * WIDTH + lane for lane in range(WIDTH) for axis in range(count))
        )
        _write(code, points, data, code.mul(first, I64(count)), flat)

    return lowered(types.void(points, types.intp, value), emit)


@intrinsic
def gather_points(
    _: Context, axes: UniTuple, points: Array, entries: Array, offset: Integer, mask: Integer
) -> Lowered:
    """points[entries[offset : offset + 16] & mask]. In 3-D it reads one number past a point.

    Plain loads, because the gather instruction is many times slower on CPUs with the Downfall
    microcode.
    """
    count = len(axes)
    read = 2 if count == 2 else 4

    def emit(
        code: Code, _: Value, data: Value, index: Value, at: Value, bits: Value
    ) -> list[Value]:
        rows = [
            code.zext(code.and_(_read_one(code, entries, index, at, lane, I32), bits), I64)
            for lane in range(WIDTH)
        ]
        found = [_read(code, points, data, code.mul(row, I64(count)), F32, read) for row in rows]
        if count == 2:  # as doubles, LLVM loads them straight into place
            pairs = ir.VectorType(ir.DoubleType(), WIDTH)(None)
            for lane, point in enumerate(found):
                pairs = code.insert_element(pairs, code.bitcast(point, ir.DoubleType()), I32(lane))
            flat = code.bitcast(pairs, ir.VectorType(F32, 2 * WIDTH))
        else:
            flat = code.join(found)
        return [code.shuffle(flat, flat, range(axis, read * WIDTH, read)) for axis in range(count)]

    return lowered(Lanes(count)(axes, points, entries, types.intp, types.uint32), emit)


@intrinsic
def load_weights(
    _: Context, entries: Array, offset: Integer, down: Integer, up: Integer, base: Integer
) -> Lowered:
    """The floats whose bits are (entries[offset : offset + 16] >> down << up) + base."""

    def emit(code: Code, data: Value, at: Value, *numbers: Value) -> list[Value]:
        right, left, addend = map(code.repeat, numbers)
        words = code.bitcast(_read(code, entries, data, at), INTEGERS)
        return [code.bitcast(code.add(code.shl(code.lshr(words, right), left), addend), FLOATS)]

    return lowered(Lanes(1)(entries, types.intp, types.uint32, types.uint32, types.uint32), emit)


@intrinsic
def add_moments(_: Context, array: Array, row: Integer, value: types.Float) -> Lowered:
    """Add 1, the value and its square to a row of four float64, at once."""
    four = ir.VectorType(ir.DoubleType(), 4)

    def emit(code: Code, data: Value, at: Value, number: Value) -> None:
        rows = code.bitcast(
            code.context.make_array(array)(code.context, code.builder, data).data, four.as_pointer()
        )
        powers = code.insert_element(four([1.0, 0.0, 0.0, 0.0]), number, I32(1))
        powers, place = (
            code.insert_element(powers, code.fmul(number, number), I32(2)),
            code.gep(rows, [at]),
        )
        code.store(code.fadd(code.load(place, align=8), powers), place, align=8)

    return lowered(types.void(array, types.intp, types.float64), emit)


@intrinsic
def prefetch(_: Context, array: Array, offset: Integer) -> Lowered:
    """Ask for the cache line at an offset, which may lie beyond the array."""

    def emit(code: Code, data: Value, at: Value) -> None:
        first = code.context.make_array(array)(code.context, code.builder, data).data
        address = code.bitcast(code.gep(first, [at]), ir.IntType(8).as_pointer())
        code.intrinsic("llvm.prefetch.p0", ir.VoidType(), address, I32(0), I32(3), I32(1))

    return lowered(types.void(array, types.intp), emit)
