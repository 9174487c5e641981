"""Operators, comparisons, reductions and the few functions that lanes need."""

import math
import operator
from collections.abc import Callable
from functools import partial

from llvmlite import ir
from numba import types
from numba.core.base import BaseContext
from numba.core.typing import Context, Signature
from numba.extending import intrinsic, lower_builtin, type_callable

from .type import BIT, F32, FLOATS, I64, INTEGERS, WIDTH, Code, Lanes, Lowered, lowered


def _define(symbol: Callable[..., object], instruction: str) -> None:
    """Make an operator work between lanes, and between lanes and a number."""

    def result_type(left: types.Type, right: types.Type) -> Lanes | None:
        counts = [kind.parts for kind in (left, right) if isinstance(kind, Lanes)]
        return Lanes(max(counts)) if counts else None

    def generate(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, arguments: list[ir.Value]
    ) -> ir.Value:
        def emit(code: Code, left: ir.Value, right: ir.Value) -> list[ir.Value]:
            count = signature.return_type.parts
            left_kind, right_kind = signature.args
            lefts = code.parts(left, left_kind, count)
            rights = code.parts(right, right_kind, count)
            operate = partial(getattr(code, instruction), flags=("contract",))
            return list(map(operate, lefts, rights))

        _, write = lowered(signature, emit)
        return write(context, builder, signature, arguments)

    type_callable(symbol)(lambda _: result_type)
    for kinds in ((Lanes, Lanes), (Lanes, types.Number), (types.Number, Lanes)):
        lower_builtin(symbol, *kinds)(generate)


for _name in ("add", "sub", "mul"):
    _define(getattr(operator, _name), f"f{_name}")
    _define(getattr(operator, f"i{_name}"), f"f{_name}")


@intrinsic
def splat(_: Context, axes: types.UniTuple, number: types.Number) -> Lowered:
    """The number in every lane of every part."""
    return lowered(
        Lanes(len(axes))(axes, number), lambda code, _, value: code.parts(value, number, len(axes))
    )


@intrinsic
def dot(_: Context, left: Lanes, right: Lanes, start: types.Type) -> Lowered:
    """start, plus the sum over the parts of left * right."""

    def emit(code: Code, first: ir.Value, second: ir.Value, number: ir.Value) -> list[ir.Value]:
        (result,) = code.parts(number, start)
        for pair in zip(code.parts(first, left), code.parts(second, right), strict=True):
            result = code.multiply_add(*pair, result)
        return [result]

    return lowered(Lanes(1)(left, right, start), emit)


@intrinsic
def reciprocal(_: Context, value: Lanes) -> Lowered:
    """1 / value to nearly four digits, for a positive value.

    A CPU's own estimate differs between types of CPU. Subtracting the bits from a constant gives a
    guess whose product with the value lies within 0.707 and 0.729. The best line through the
    reciprocal on that stretch corrects it.
    """
    low, high = 0.5**0.5, (1 + 2**0.5) ** 2 / 8

    def emit(code: Code, lanes: ir.Value) -> list[ir.Value]:
        (vector,) = code.parts(lanes, value)
        guess = code.bitcast(
            code.sub(INTEGERS([0x7EB504F3] * WIDTH), code.bitcast(vector, INTEGERS)), FLOATS
        )
        rest = code.multiply_add(code.fneg(vector), guess, code.repeat(F32(low + high)))
        return [
            code.fmul(
                code.fmul(guess, code.repeat(F32(2 / (low * high + (low + high) ** 2 / 4)))), rest
            )
        ]

    return lowered(Lanes(1)(value), emit)


def _polynomial(code: Code, x: ir.Value, coefficients: list[float]) -> ir.Value:
    result = code.repeat(F32(coefficients[-1]))
    for coefficient in coefficients[-2::-1]:
        result = code.multiply_add(result, x, code.repeat(F32(coefficient)))
    return result


@intrinsic
def exp2(_: Context, value: Lanes) -> Lowered:
    """2 ** value to five digits, and never under 2 ** -60.

    That keeps slow denormal numbers out of later products.
    """

    def emit(code: Code, lanes: ir.Value) -> list[ir.Value]:
        x = code.greater(code.parts(lanes, value)[0], code.repeat(F32(-60)))
        whole = code.intrinsic(f"llvm.rint.v{WIDTH}f32", FLOATS, x)
        rest = _polynomial(
            code, code.fsub(x, whole), [math.log(2) ** k / math.factorial(k) for k in range(6)]
        )
        exponent = code.shl(code.fptosi(whole, INTEGERS), INTEGERS([23] * WIDTH))
        return [code.bitcast(code.add(code.bitcast(rest, INTEGERS), exponent), FLOATS)]

    return lowered(Lanes(1)(value), emit)


@intrinsic
def log2(_: Context, value: Lanes) -> Lowered:
    """The logarithm of a positive number, to five decimals."""

    def emit(code: Code, lanes: ir.Value) -> list[ir.Value]:
        bits, one, shift = (
            code.bitcast(code.parts(lanes, value)[0], INTEGERS),
            code.repeat(F32(1)),
            [23] * WIDTH,
        )
        # The constant is the bits of 0.707.
        exponent = code.ashr(code.sub(bits, INTEGERS([0x3F3504F3] * WIDTH)), INTEGERS(shift))
        mantissa = code.bitcast(code.sub(bits, code.shl(exponent, INTEGERS(shift))), FLOATS)
        s = code.fdiv(code.fsub(mantissa, one), code.fadd(mantissa, one))
        series = _polynomial(code, code.fmul(s, s), [2 / math.log(2) / odd for odd in (1, 3, 5)])
        return [code.multiply_add(s, series, code.sitofp(exponent, FLOATS))]

    return lowered(Lanes(1)(value), emit)


@intrinsic
def absolute(_: Context, value: Lanes) -> Lowered:
    def emit(code: Code, lanes: ir.Value) -> list[ir.Value]:
        return [
            code.intrinsic(f"llvm.fabs.v{WIDTH}f32", FLOATS, part)
            for part in code.parts(lanes, value)
        ]

    return lowered(value(value), emit)


@intrinsic
def clip(_: Context, value: Lanes, limit: types.Number) -> Lowered:
    """value, held between -limit and limit."""

    def emit(code: Code, lanes: ir.Value, number: ir.Value) -> list[ir.Value]:
        (high,) = code.parts(number, limit)
        return [
            code.greater(code.lesser(part, high), code.fneg(high))
            for part in code.parts(lanes, value)
        ]

    return lowered(value(value, limit), emit)


@intrinsic
def where_negative(_: Context, test: Lanes, then: types.Type, otherwise: types.Type) -> Lowered:
    def emit(code: Code, *values: ir.Value) -> list[ir.Value]:
        sides = [
            code.parts(value, kind, test.parts)
            for value, kind in zip(values, (test, then, otherwise), strict=True)
        ]
        return [
            code.select(code.fcmp_ordered("<", t, FLOATS(None)), a, b)
            for t, a, b in zip(*sides, strict=True)
        ]

    return lowered(test(test, then, otherwise), emit)


@intrinsic
def where_less(
    _: Context, left: types.Type, right: types.Type, then: types.Type, otherwise: types.Type
) -> Lowered:
    """For lanes of one part, or numbers. A NaN is less than nothing, and nothing less than it."""
    kinds = left, right, then, otherwise

    def emit(code: Code, *values: ir.Value) -> list[ir.Value]:
        vectors = [code.parts(*each)[0] for each in zip(values, kinds, strict=True)]
        return [code.select(code.fcmp_ordered("<", *vectors[:2]), *vectors[2:])]

    return lowered(Lanes(1)(*kinds), emit)


def _comparison(symbol: str) -> Callable[[Context, Lanes, types.Type], Lowered]:
    """One bit for each lane that compares so with the bound."""

    def compare(_: Context, value: Lanes, bound: types.Type) -> Lowered:
        def emit(code: Code, lanes: ir.Value, number: ir.Value) -> ir.Value:
            sides = *code.parts(lanes, value), *code.parts(number, bound)
            return code.as_bits(code.fcmp_ordered(symbol, *sides))

        return lowered(types.int64(value, bound), emit)

    return compare


at_most = intrinsic(_comparison("<="))
below = intrinsic(_comparison("<"))


def _reduction(combine: str) -> Callable[[Context, Lanes], Lowered]:
    def reduce(_: Context, value: Lanes) -> Lowered:
        def emit(code: Code, lanes: ir.Value) -> ir.Value:
            (vector,) = code.parts(lanes, value)
            return code.fold(vector, getattr(code, combine))

        return lowered(types.float32(value), emit)

    return reduce


total = intrinsic(_reduction("fadd"))
lowest = intrinsic(_reduction("lesser"))
highest = intrinsic(_reduction("greater"))


@intrinsic
def count_bits(_: Context, bits: types.Integer) -> Lowered:
    return lowered(types.int64(types.int64), lambda code, value: code.ctpop(value))


@intrinsic
def lowest_bit(_: Context, bits: types.Integer) -> Lowered:
    return lowered(
        types.int64(types.int64),
        lambda code, value: code.intrinsic("llvm.cttz.i64", I64, value, BIT(1)),
    )
