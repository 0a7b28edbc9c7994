"""The few operations that numba cannot vectorise by itself, written as LLVM IR.

Positions are flat element offsets into C-contiguous arrays.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.core.registry import cpu_target
from numba.extending import intrinsic

PANEL = 64  # columns in one tile: four vectors of 16 sums
TILE_ROWS = 6  # 6 x 4 sums, 4 column vectors and a row fill the 32 vector registers
_LANES = 16
_I8, _I32, _I64, _F32 = ir.IntType(8), ir.IntType(32), ir.IntType(64), ir.FloatType()
_BYTES = ir.VectorType(_I8, 4 * _LANES)
_SUMS = ir.VectorType(_I32, _LANES)
_FLOATS = ir.VectorType(_F32, _LANES)


@cache
def has_int8_dot() -> bool:
    """Whether the CPU that numba compiles for has AVX-512 VNNI."""
    features = cpu_target.target_context.codegen().magic_tuple()[2].split(",")
    return {"+avx512vnni", "+avx512bw"} <= set(features)


class _Emitter:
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
            pointer = self.builder.gep(pointer, [_I64(offset) if type(offset) is int else offset])
        return pointer

    def load(self, kind: Any, pointer: Any, *offsets: Any) -> Any:
        address = self.builder.bitcast(self.at(pointer, *offsets), kind.as_pointer())
        return self.builder.load(address, align=1)

    def store(self, value: Any, pointer: Any, *offsets: Any) -> None:
        address = self.builder.bitcast(self.at(pointer, *offsets), value.type.as_pointer())
        self.builder.store(value, address, align=1)

    def pick(self, vector: Any, lanes: Any) -> Any:
        lanes = list(lanes)
        return self.builder.shuffle_vector(vector, vector, ir.VectorType(_I32, len(lanes))(lanes))

    def splat(self, scalar: Any) -> Any:
        empty = ir.VectorType(scalar.type, _LANES)(None)
        return self.pick(self.builder.insert_element(empty, scalar, _I32(0)), [0] * _LANES)

    def call(self, name: str, returns: Any, *operands: Any) -> Any:
        kind = ir.FunctionType(returns, [operand.type for operand in operands])
        function = cgutils.get_or_insert_function(self.builder.module, kind, name)
        return self.builder.call(function, operands)

    def fma(self, a: Any, b: Any, c: Any) -> Any:
        return self.call("llvm.fmuladd.v16f32", _FLOATS, a, b, c)

    def extreme(self, order: str, a: Any, b: Any) -> Any:
        return self.builder.select(self.builder.fcmp_ordered(order, a, b), a, b)

    def total(self, vector: Any, add: Callable[[Any, Any], Any]) -> Any:
        while (half := vector.type.count // 2) >= 1:
            vector = add(self.pick(vector, range(half)), self.pick(vector, range(half, 2 * half)))
        return self.builder.extract_element(vector, _I32(0))

    def fold(self, start: Any, stop: Any, stride: int, values: list[Any], body: Any) -> list[Any]:
        """Run `values = body(position, values)` over a range."""
        cells = [cgutils.alloca_once(self.builder, value.type) for value in values]
        for cell, value in zip(cells, values, strict=True):
            self.builder.store(value, cell)
        with cgutils.for_range_slice(self.builder, start, stop, _I64(stride)) as (position, _):
            updated = body(position, [self.builder.load(cell) for cell in cells])
            for cell, value in zip(cells, updated, strict=True):
                self.builder.store(value, cell)
        return [self.builder.load(cell) for cell in cells]

    def dot4(self, sums: Any, unsigned: Any, signed: Any) -> Any:
        """Add four byte products to each of 16 sums."""
        builder = self.builder
        if has_int8_dot():
            kind = _BYTES if binding.llvm_version_info[0] >= 22 else _SUMS
            operands = builder.bitcast(unsigned, kind), builder.bitcast(signed, kind)
            return self.call("llvm.x86.avx512.vpdpbusd.512", _SUMS, sums, *operands)
        wide = ir.VectorType(_I32, 4 * _LANES)
        products = builder.mul(
            builder.zext(builder.bitcast(unsigned, _BYTES), wide),
            builder.sext(builder.bitcast(signed, _BYTES), wide),
        )
        for byte in range(4):
            sums = builder.add(sums, self.pick(products, range(byte, 4 * _LANES, 4)))
        return sums


def _lowered(returns: Any, kinds: tuple[Any, ...], emit: Callable[..., Any]) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        emitter = _Emitter(context, builder)
        result = emit(emitter, *map(emitter.argument, signature.args, values))
        if isinstance(result, tuple):
            return context.make_tuple(builder, returns, result)
        return context.get_dummy_value() if result is None else result

    return returns(*kinds), generate


def _tile(height: int) -> Any:
    """`height` rows against one panel: writes an upper bound on each of the cosines.

    `codes.Quantised` names the terms and states the bound.
    """

    def emit(
        e: _Emitter, rows: Any, row_terms: Any, panel: Any, terms: Any, width: Any, out: Any
    ) -> None:
        builder = e.builder
        parts = range(0, PANEL, _LANES)

        def accumulate(byte: Any, sums: list[Any]) -> list[Any]:
            group = builder.mul(byte, _I64(PANEL // 4))
            columns = [e.load(_SUMS, panel, group, part) for part in parts]
            updated = []
            for row in range(height):
                word = e.splat(e.load(_I32, rows, builder.mul(width, _I64(row)), byte))
                updated += [e.dot4(sums[4 * row + i], c, word) for i, c in enumerate(columns)]
            return updated

        def row_term(row: int, term: int) -> Any:
            return e.load(_F32, row_terms, 5 * row + term)

        # Panels hold code + 128, so each sum starts at -128 times the row's code total.
        starts = [
            e.splat(builder.mul(builder.fptosi(row_term(row, 4), _I32), _I32(-128)))
            for row in range(height)
            for _ in parts
        ]
        sums = e.fold(_I64(0), width, 4, starts, accumulate)
        for row in range(height):
            scale, shift, length, residual = (e.splat(row_term(row, term)) for term in range(4))
            for i, part in enumerate(parts):
                column = [e.load(_FLOATS, terms, PANEL * term + part) for term in range(4)]
                product = builder.fmul(builder.sitofp(sums[4 * row + i], _FLOATS), column[0])
                upper = e.fma(product, scale, builder.fadd(shift, column[1]))
                upper = e.fma(residual, column[2], e.fma(length, column[3], upper))
                e.store(upper, out, PANEL * row + part)

    @intrinsic
    def tile(
        _: Any, rows: Any, row_terms: Any, panel: Any, terms: Any, width: Any, out: Any
    ) -> Any:
        return _lowered(types.none, (rows, row_terms, panel, terms, width, out), emit)

    return tile


full_tile: Any = _tile(TILE_ROWS)
row_tile: Any = _tile(1)


def _passing(_: Any, values: Any, start: Any, offsets: Any, bar: Any, offset_bar: Any) -> Any:
    """Bit j is set if value j of 64 reaches `bar`, or reaches `offset_bar` less its offset."""

    def emit(e: _Emitter, values: Any, start: Any, offsets: Any, bar: Any, offset_bar: Any) -> Any:
        builder, mask = e.builder, _I64(0)
        bar, offset_bar = e.splat(bar), e.splat(offset_bar)
        for part in range(0, PANEL, _LANES):
            other = builder.fadd(offset_bar, e.load(_FLOATS, offsets, part))
            lowest = e.extreme("<", bar, other)
            passed = builder.fcmp_ordered(">=", e.load(_FLOATS, values, start, part), lowest)
            bits = builder.zext(builder.bitcast(passed, ir.IntType(_LANES)), _I64)
            mask = builder.or_(mask, builder.shl(bits, _I64(part)))
        return mask

    return _lowered(types.int64, (values, start, offsets, bar, offset_bar), emit)


def _insert_sorted(_: Any, values: Any, size: Any, value: Any) -> Any:
    """Puts `value` into `size` ascending values and drops the least, without a branch.

    The values must be followed by 16 infinities.
    """

    def emit(e: _Emitter, values: Any, size: Any, value: Any) -> None:
        value = e.splat(value)

        def body(position: Any, _: list[Any]) -> list[Any]:
            shifted = e.extreme("<", e.load(_FLOATS, values, position, 1), value)
            e.store(e.extreme(">", e.load(_FLOATS, values, position), shifted), values, position)
            return []

        e.fold(_I64(0), size, _LANES, [], body)

    return _lowered(types.none, (values, size, value), emit)


def _dot_and_square(_: Any, x: Any, x_start: Any, y: Any, y_start: Any, length: Any) -> Any:
    """x . y and y . y, summed in one fixed order, so every caller gets the same bits."""

    def emit(e: _Emitter, x: Any, x_start: Any, y: Any, y_start: Any, length: Any) -> Any:
        builder = e.builder

        def accumulate(kind: Any, fma: Any) -> Any:
            def body(position: Any, sums: list[Any]) -> list[Any]:
                a, b = e.load(kind, x, x_start, position), e.load(kind, y, y_start, position)
                return [fma(a, b, sums[0]), fma(b, b, sums[1])]

            return body

        def scalar_fma(a: Any, b: Any, c: Any) -> Any:
            return builder.fadd(builder.fmul(a, b), c)

        whole = builder.and_(length, _I64(-_LANES))
        sums = e.fold(_I64(0), whole, _LANES, [_FLOATS(None)] * 2, accumulate(_FLOATS, e.fma))
        totals = [e.total(vector, builder.fadd) for vector in sums]
        return tuple(e.fold(whole, length, 1, totals, accumulate(_F32, scalar_fma)))

    return _lowered(types.UniTuple(types.float32, 2), (x, x_start, y, y_start, length), emit)


def _code_dot(_: Any, query: Any, codes: Any, start: Any, length: Any) -> Any:
    """Sum of query * (code + 128). Reads whole 64-byte blocks: pad the query with zeros."""

    def emit(e: _Emitter, query: Any, codes: Any, start: Any, length: Any) -> Any:
        def body(position: Any, sums: list[Any]) -> list[Any]:
            unsigned = e.builder.xor(e.load(_BYTES, codes, start, position), _BYTES([-128] * 64))
            return [e.dot4(sums[0], unsigned, e.load(_BYTES, query, position))]

        return e.total(e.fold(_I64(0), length, 64, [_SUMS(None)], body)[0], e.builder.add)

    return _lowered(types.int32, (query, codes, start, length), emit)


def _prefetch(_: Any, array: Any, position: Any) -> Any:
    def emit(e: _Emitter, array: Any, position: Any) -> None:
        address = e.builder.bitcast(e.at(array, position), _I8.as_pointer())
        e.call("llvm.prefetch.p0", ir.VoidType(), address, _I32(0), _I32(3), _I32(1))

    return _lowered(types.none, (array, position), emit)


def _shift_up(_: Any, values: Any, start: Any, stop: Any) -> Any:
    """Moves int64 `values[start:stop]` one place up."""

    def emit(e: _Emitter, values: Any, start: Any, stop: Any) -> None:
        source, count = e.at(values, start), e.builder.sub(stop, start)
        cgutils.raw_memmove(e.builder, e.at(source, 1), source, count, 8)

    return _lowered(types.none, (values, start, stop), emit)


def _lowest_bit(_: Any, mask: Any) -> Any:
    return _lowered(types.int64, (mask,), lambda e, mask: e.builder.cttz(mask, ir.IntType(1)(0)))


def _power_of_two(_: Any, exponent: Any) -> Any:
    """2 ** exponent as float32, for a whole float exponent from -126 to 127."""

    def emit(e: _Emitter, exponent: Any) -> Any:
        biased = e.builder.add(e.builder.fptosi(exponent, _I32), _I32(127))
        return e.builder.bitcast(e.builder.shl(biased, _I32(23)), _F32)

    return _lowered(types.float32, (exponent,), emit)


passing: Any = intrinsic(_passing)
insert_sorted: Any = intrinsic(_insert_sorted)
dot_and_square: Any = intrinsic(_dot_and_square)
code_dot: Any = intrinsic(_code_dot)
prefetch: Any = intrinsic(_prefetch)
shift_up: Any = intrinsic(_shift_up)
lowest_bit: Any = intrinsic(_lowest_bit)
power_of_two: Any = intrinsic(_power_of_two)
