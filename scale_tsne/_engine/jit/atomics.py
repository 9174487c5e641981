"""Counters that the threads inside one kernel share."""

import os

from llvmlite import ir
from numba import types
from numba.core.typing import Context
from numba.extending import intrinsic

from .lanes.type import I32, Code, Lowered, lowered


def _address(code: Code, kind: types.Array, array: ir.Value, index: ir.Value) -> ir.Value:
    return code.gep(code.fields(kind, array).data, [index])


@intrinsic
def increment(
    _: Context, counters: types.Array, index: types.Integer, amount: types.Integer
) -> Lowered:
    """Add, and return the value before.

    Whoever reads the new value also sees this thread's earlier writes.
    """

    def emit(code: Code, data: ir.Value, at: ir.Value, addend: ir.Value) -> ir.Value:
        return code.atomic_rmw("add", _address(code, counters, data, at), addend, "acq_rel")

    return lowered(counters.dtype(counters, types.intp, counters.dtype), emit)


@intrinsic
def read(_: Context, counters: types.Array, index: types.Integer) -> Lowered:
    def emit(code: Code, data: ir.Value, at: ir.Value) -> ir.Value:
        return code.load_atomic(_address(code, counters, data, at), "acquire", 8)

    return lowered(types.int64(counters, types.intp), emit)


@intrinsic
def yield_core(_: Context) -> Lowered:
    """Let another thread run, in case the one that is being waited for has no core."""

    def emit(code: Code) -> None:
        if os.name == "posix":
            code.intrinsic("sched_yield", I32)

    return lowered(types.void(), emit)
