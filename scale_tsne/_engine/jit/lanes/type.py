"""The Numba type of lanes, and the pieces of LLVM code that its operations share."""

from collections.abc import Callable, Iterable, Sequence

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.base import BaseContext
from numba.core.datamodel import DataModelManager
from numba.core.typing import Signature
from numba.extending import models, register_model

WIDTH = 16
F32 = ir.FloatType()
I32 = ir.IntType(32)
I64 = ir.IntType(64)
BIT = ir.IntType(1)
FLOATS = ir.VectorType(F32, WIDTH)
INTEGERS = ir.VectorType(I32, WIDTH)

Lowered = tuple[Signature, Callable[..., ir.Value]]
"""What defines an intrinsic: its signature, and the function that writes its LLVM code."""


class Lanes(types.Type):
    def __init__(self, parts: int) -> None:
        self.parts = parts
        super().__init__(f"Lanes({parts})")


@register_model(Lanes)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: DataModelManager, lanes: Lanes) -> None:
        super().__init__(manager, lanes, ir.ArrayType(FLOATS, lanes.parts))


def lowered(signature: Signature, emit: Callable[..., ir.Value | list[ir.Value] | None]) -> Lowered:
    """emit(code, *arguments) gives an LLVM value, or a list of vectors for lanes."""

    def generate(
        context: BaseContext, builder: ir.IRBuilder, _: Signature, arguments: Sequence[ir.Value]
    ) -> ir.Value:
        result = emit(Code(context, builder), *arguments)
        return cgutils.pack_array(builder, result) if isinstance(result, list) else result

    return signature, generate


class Code:
    """An LLVM builder, with the few idioms that lanes need."""

    def __init__(self, context: BaseContext, builder: ir.IRBuilder) -> None:
        self.context = context
        self.builder = builder

    def __getattr__(self, name: str) -> Callable[..., ir.Value]:
        return getattr(self.builder, name)

    def intrinsic(self, name: str, returns: ir.Type, *arguments: ir.Value) -> ir.Value:
        signature = ir.FunctionType(returns, [argument.type for argument in arguments])
        function = cgutils.get_or_insert_function(self.builder.module, signature, name)
        return self.call(function, arguments)

    def fields(self, kind: types.Array, array: ir.Value) -> ir.Value:
        """Those of an array, such as `data` and `nitems`."""
        return self.context.make_array(kind)(self.context, self.builder, array)

    def shuffle(self, left: ir.Value, right: ir.Value, picks: Iterable[int]) -> ir.Value:
        picks = list(picks)
        return self.shuffle_vector(left, right, ir.VectorType(I32, len(picks))(picks))

    def join(self, vectors: Sequence[ir.Value]) -> ir.Value:
        """A power of two of equal vectors, end to end."""
        while len(vectors) > 1:
            pairs = zip(vectors[::2], vectors[1::2], strict=True)
            both = range(2 * vectors[0].type.count)
            vectors = [self.shuffle(left, right, both) for left, right in pairs]
        return vectors[0]

    def repeat(self, scalar: ir.Value) -> ir.Value:
        single = self.insert_element(ir.VectorType(scalar.type, WIDTH)(None), scalar, I32(0))
        return self.shuffle(single, single, [0] * WIDTH)

    def parts(self, value: ir.Value, kind: types.Type, count: int = 1) -> list[ir.Value]:
        """The vectors of lanes or of a number; a single one is given `count` times."""
        if not isinstance(kind, Lanes):
            number = self.context.cast(self.builder, value, kind, types.float32)
            return [self.repeat(number)] * count
        vectors = [self.extract_value(value, part) for part in range(kind.parts)]
        return vectors * count if kind.parts == 1 else vectors

    def multiply_add(self, left: ir.Value, right: ir.Value, addend: ir.Value) -> ir.Value:
        return self.intrinsic(f"llvm.fmuladd.v{WIDTH}f32", FLOATS, left, right, addend)

    def fold(self, vector: ir.Value, combine: Callable[[ir.Value, ir.Value], ir.Value]) -> ir.Value:
        """Combine the lanes of one vector, always in the same order."""
        while vector.type.count > 1:
            count = vector.type.count
            lower = self.shuffle(vector, vector, range(count // 2))
            upper = self.shuffle(vector, vector, range(count // 2, count))
            vector = combine(lower, upper)
        return self.extract_element(vector, I32(0))

    def lesser(self, left: ir.Value, right: ir.Value) -> ir.Value:
        return self.select(self.fcmp_ordered("<", left, right), left, right)

    def greater(self, left: ir.Value, right: ir.Value) -> ir.Value:
        return self.select(self.fcmp_ordered(">", left, right), left, right)

    def as_bits(self, mask: ir.Value) -> ir.Value:
        return self.zext(self.bitcast(mask, ir.IntType(WIDTH)), I64)
