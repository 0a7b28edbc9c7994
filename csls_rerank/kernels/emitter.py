"""Shorthand for writing vector code as LLVM IR.

Positions are flat element offsets into C-contiguous arrays.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

LANES = 16
I8, I32, I64, F32 = ir.IntType(8), ir.IntType(32), ir.IntType(64), ir.FloatType()
FLOATS = ir.VectorType(F32, LANES)


class Emitter:
    """Vector shorthand over an IR builder."""

    def __init__(self, context: Any, builder: Any) -> None:
        self.context, self.builder = context, builder

    def argument(self, kind: Any, value: Any) -> Any:
        """An array as its data pointer, an integer as int64, and a float as float32."""
        if isinstance(kind, types.Array):
            return self.context.make_array(kind)(self.context, self.builder, value).data
        wanted = types.float32 if isinstance(kind, types.Float) else types.int64
        return self.context.cast(self.builder, value, kind, wanted)

    def at(self, pointer: Any, *offsets: Any) -> Any:
        for offset in offsets:
            pointer = self.builder.gep(pointer, [I64(offset) if type(offset) is int else offset])
        return pointer

    def floats_at(self, address: Any) -> Any:
        """A float32 pointer, from an array or from an address held as an integer."""
        if isinstance(address.type, ir.IntType):
            return self.builder.inttoptr(address, F32.as_pointer())
        return address

    def load(self, kind: Any, pointer: Any, *offsets: Any) -> Any:
        address = self.builder.bitcast(self.at(pointer, *offsets), kind.as_pointer())
        return self.builder.load(address, align=1)

    def store(self, value: Any, pointer: Any, *offsets: Any) -> None:
        address = self.builder.bitcast(self.at(pointer, *offsets), value.type.as_pointer())
        self.builder.store(value, address, align=1)

    def pick(self, vector: Any, lanes: Any) -> Any:
        lanes = list(lanes)
        return self.builder.shuffle_vector(vector, vector, ir.VectorType(I32, len(lanes))(lanes))

    def splat(self, scalar: Any, lanes: int = LANES) -> Any:
        empty = ir.VectorType(scalar.type, lanes)(None)
        return self.pick(self.builder.insert_element(empty, scalar, I32(0)), [0] * lanes)

    def call(self, name: str, returns: Any, *operands: Any) -> Any:
        kind = ir.FunctionType(returns, [operand.type for operand in operands])
        function = cgutils.get_or_insert_function(self.builder.module, kind, name)
        return self.builder.call(function, operands)

    def fma(self, a: Any, b: Any, c: Any) -> Any:
        return self.call(f"llvm.fmuladd.v{a.type.count}f32", a.type, a, b, c)

    def extreme(self, order: str, a: Any, b: Any) -> Any:
        return self.builder.select(self.builder.fcmp_ordered(order, a, b), a, b)

    def larger(self, a: Any, b: Any) -> Any:
        """Unlike a select, it vectorises as a running maximum, and never becomes a masked store."""
        kind = f"v{a.type.count}f32" if isinstance(a.type, ir.VectorType) else "f32"
        result = self.call(f"llvm.maxnum.{kind}", a.type, a, b)
        result.fastmath.add("nnan")
        result.fastmath.add("nsz")
        return result

    def total(self, vector: Any, add: Callable[[Any, Any], Any]) -> Any:
        while (half := vector.type.count // 2) >= 1:
            vector = add(self.pick(vector, range(half)), self.pick(vector, range(half, 2 * half)))
        return self.builder.extract_element(vector, I32(0))

    def fold(self, start: Any, stop: Any, stride: int, values: list[Any], body: Any) -> list[Any]:
        """Run `values = body(position, values)` over a range."""
        cells = [cgutils.alloca_once(self.builder, value.type) for value in values]
        for cell, value in zip(cells, values, strict=True):
            self.builder.store(value, cell)
        with cgutils.for_range_slice(self.builder, start, stop, I64(stride)) as (position, _):
            updated = body(position, [self.builder.load(cell) for cell in cells])
            for cell, value in zip(cells, updated, strict=True):
                self.builder.store(value, cell)
        return [self.builder.load(cell) for cell in cells]


def lowered(returns: Any, kinds: tuple[Any, ...], emit: Callable[..., Any]) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        emitter = Emitter(context, builder)
        result = emit(emitter, *map(emitter.argument, signature.args, values))
        if isinstance(result, tuple):
            return context.make_tuple(builder, returns, result)
        return context.get_dummy_value() if result is None else result

    return returns(*kinds), generate
