"""Operators, comparisons, reductions and the few functions that lanes need."""

import math
import operator
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import lower_builtin, type_callable

from ..compiling import HAS_AVX, HAS_AVX512, intrinsic
from .type import BIT, F32, FLOATS, I64, INTEGERS, WIDTH, Code, Lanes, lowered


def _define(symbol: Any, instruction: str) -> None:
    def result_type(left: Any, right: Any) -> Lanes | None:
        counts = [kind.parts for kind in (left, right) if isinstance(kind, Lanes)]
        return Lanes(max(counts)) if counts else None

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        def emit(code: Code, *values: Any) -> list[Any]:
            count = signature.return_type.parts
            sides = [code.parts(value, kind, count) for value, kind in zip(values, signature.args, strict=True)]
            return [getattr(code, instruction)(*pair, flags=("contract",)) for pair in zip(*sides, strict=True)]

        return lowered(signature, emit)[1](context, builder, signature, arguments)

    type_callable(symbol)(lambda _: result_type)
    for kinds in ((Lanes, Lanes), (Lanes, types.Number), (types.Number, Lanes)):
        lower_builtin(symbol, *kinds)(generate)


for _name in ("add", "sub", "mul"):
    _define(getattr(operator, _name), f"f{_name}")
    _define(getattr(operator, f"i{_name}"), f"f{_name}")


@intrinsic
def splat(_: Any, axes: Any, number: Any) -> Any:
    """The number in every lane of every part."""
    return lowered(Lanes(len(axes))(axes, number), lambda code, _, value: code.parts(value, number, len(axes)))


@intrinsic
def dot(_: Any, left: Any, right: Any, start: Any) -> Any:
    """start, plus the sum over the parts of left * right."""

    def emit(code: Code, first: Any, second: Any, number: Any) -> list[Any]:
        (result,) = code.parts(number, start)
        for pair in zip(code.parts(first, left), code.parts(second, right), strict=True):
            result = code.multiply_add(*pair, result)
        return [result]

    return lowered(Lanes(1)(left, right, start), emit)


@intrinsic
def reciprocal(_: Any, value: Any) -> Any:
    """1 / value to at least three digits, which is more than Barnes-Hut keeps, and several times quicker."""

    def emit(code: Code, lanes: Any) -> list[Any]:
        (vector,) = code.parts(lanes, value)
        if HAS_AVX512:
            return [code.intrinsic("llvm.x86.avx512.rcp14.ps.512", FLOATS, vector, vector, ir.IntType(WIDTH)(-1))]
        if HAS_AVX:
            halves = [code.shuffle(vector, vector, range(first, first + 8)) for first in (0, 8)]
            return [code.join([code.intrinsic("llvm.x86.avx.rcp.ps.256", half.type, half) for half in halves])]
        return [code.fdiv(code.repeat(F32(1)), vector)]

    return lowered(Lanes(1)(value), emit)


def _polynomial(code: Code, x: Any, coefficients: list[float]) -> Any:
    result = code.repeat(F32(coefficients[-1]))
    for coefficient in coefficients[-2::-1]:
        result = code.multiply_add(result, x, code.repeat(F32(coefficient)))
    return result


@intrinsic
def exp2(_: Any, value: Any) -> Any:
    """2 ** value to five digits, and never under 2 ** -60, which keeps slow denormal numbers out of later products."""

    def emit(code: Code, lanes: Any) -> list[Any]:
        x = code.greater(code.parts(lanes, value)[0], code.repeat(F32(-60)))
        whole = code.intrinsic(f"llvm.rint.v{WIDTH}f32", FLOATS, x)
        rest = _polynomial(code, code.fsub(x, whole), [math.log(2) ** k / math.factorial(k) for k in range(6)])
        exponent = code.shl(code.fptosi(whole, INTEGERS), INTEGERS([23] * WIDTH))
        return [code.bitcast(code.add(code.bitcast(rest, INTEGERS), exponent), FLOATS)]

    return lowered(Lanes(1)(value), emit)


@intrinsic
def log2(_: Any, value: Any) -> Any:
    """The logarithm of a positive number, to five decimals."""

    def emit(code: Code, lanes: Any) -> list[Any]:
        bits, one, shift = code.bitcast(code.parts(lanes, value)[0], INTEGERS), code.repeat(F32(1)), [23] * WIDTH
        exponent = code.ashr(code.sub(bits, INTEGERS([0x3F3504F3] * WIDTH)), INTEGERS(shift))  # the bits of 0.707
        mantissa = code.bitcast(code.sub(bits, code.shl(exponent, INTEGERS(shift))), FLOATS)
        s = code.fdiv(code.fsub(mantissa, one), code.fadd(mantissa, one))
        series = _polynomial(code, code.fmul(s, s), [2 / math.log(2) / odd for odd in (1, 3, 5)])
        return [code.multiply_add(s, series, code.sitofp(exponent, FLOATS))]

    return lowered(Lanes(1)(value), emit)


@intrinsic
def absolute(_: Any, value: Any) -> Any:
    def emit(code: Code, lanes: Any) -> list[Any]:
        return [code.intrinsic(f"llvm.fabs.v{WIDTH}f32", FLOATS, part) for part in code.parts(lanes, value)]

    return lowered(value(value), emit)


@intrinsic
def clip(_: Any, value: Any, limit: Any) -> Any:
    """value, held between -limit and limit."""

    def emit(code: Code, lanes: Any, number: Any) -> list[Any]:
        (high,) = code.parts(number, limit)
        return [code.greater(code.lesser(part, high), code.fneg(high)) for part in code.parts(lanes, value)]

    return lowered(value(value, limit), emit)


@intrinsic
def where_negative(_: Any, test: Any, then: Any, otherwise: Any) -> Any:
    def emit(code: Code, *values: Any) -> list[Any]:
        sides = [
            code.parts(value, kind, test.parts) for value, kind in zip(values, (test, then, otherwise), strict=True)
        ]
        return [code.select(code.fcmp_ordered("<", t, FLOATS(None)), a, b) for t, a, b in zip(*sides, strict=True)]

    return lowered(test(test, then, otherwise), emit)


@intrinsic
def at_most(_: Any, value: Any, bound: Any) -> Any:
    """One bit for each lane that does not exceed the bound."""

    def emit(code: Code, lanes: Any, number: Any) -> Any:
        return code.as_bits(code.fcmp_ordered("<=", *code.parts(lanes, value), *code.parts(number, bound)))

    return lowered(types.int64(value, bound), emit)


def _reduction(combine: str) -> Any:
    def reduce(_: Any, value: Any) -> Any:
        def emit(code: Code, lanes: Any) -> Any:
            (vector,) = code.parts(lanes, value)
            return code.fold(vector, getattr(code, combine))

        return lowered(types.float32(value), emit)

    return intrinsic(reduce)


total, lowest, highest = _reduction("fadd"), _reduction("lesser"), _reduction("greater")


@intrinsic
def count_bits(_: Any, bits: Any) -> Any:
    return lowered(types.int64(types.int64), lambda code, value: code.ctpop(value))


@intrinsic
def lowest_bit(_: Any, bits: Any) -> Any:
    return lowered(types.int64(types.int64), lambda code, value: code.intrinsic("llvm.cttz.i64", I64, value, BIT(1)))
