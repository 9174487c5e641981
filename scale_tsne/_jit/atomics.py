"""Counters that the threads inside one kernel share."""

import os
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from .compiling import intrinsic


def _address(context: Any, builder: Any, kind: Any, array: Any, index: Any) -> Any:
    return builder.gep(context.make_array(kind)(context, builder, array).data, [index])


@intrinsic
def increment(_: Any, counters: Any, index: Any, amount: Any) -> Any:
    """Add, and return the value before. Whoever reads the new value also sees this thread's earlier writes."""

    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        return builder.atomic_rmw("add", _address(context, builder, counters, *arguments[:2]), arguments[2], "acq_rel")

    return counters.dtype(counters, types.intp, counters.dtype), generate


@intrinsic
def read(_: Any, counters: Any, index: Any) -> Any:
    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        return builder.load_atomic(_address(context, builder, counters, *arguments), "acquire", 8)

    return types.int64(counters, types.intp), generate


@intrinsic
def yield_core(_: Any) -> Any:
    """Let another thread run, in case the one that is being waited for has no core."""

    def generate(context: Any, builder: Any, *_: Any) -> None:
        if os.name == "posix":
            signature = ir.FunctionType(ir.IntType(32), [])
            builder.call(cgutils.get_or_insert_function(builder.module, signature, "sched_yield"), [])

    return types.void(), generate
