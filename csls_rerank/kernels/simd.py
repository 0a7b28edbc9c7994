"""The few float and memory operations that numba cannot vectorise by itself."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from . import isa
from .emitter import F32, FLOATS, I8, I32, I64, LANES, Emitter, lowered
from .tiles import PANEL


def lane_mask(e: Emitter, passed: list[Any]) -> Any:
    """Four vectors of 16 comparisons, as the bits of one int64."""
    builder = e.builder
    while len(passed) > 1:
        lanes = 2 * passed[0].type.count
        order = ir.VectorType(I32, lanes)(list(range(lanes)))
        passed = [
            builder.shuffle_vector(*passed[i : i + 2], order) for i in range(0, len(passed), 2)
        ]
    return builder.bitcast(passed[0], I64)


def _passing(_: Any, values: Any, start: Any, bar: Any) -> Any:
    """Bit j is set if value j of 64 reaches `bar`."""

    def emit(e: Emitter, values: Any, start: Any, bar: Any) -> Any:
        parts = (e.load(FLOATS, values, start, part) for part in range(0, PANEL, LANES))
        return lane_mask(e, [e.builder.fcmp_ordered(">=", part, e.splat(bar)) for part in parts])

    return lowered(types.int64, (values, start, bar), emit)


def _insert_sorted(_: Any, values: Any, size: Any, value: Any) -> Any:
    """Puts `value` into `size` ascending values and drops the least, without a branch.

    The values must be followed by 16 infinities.
    """

    def emit(e: Emitter, values: Any, size: Any, value: Any) -> None:
        value = e.splat(value)

        def body(position: Any, _: list[Any]) -> list[Any]:
            shifted = e.extreme("<", e.load(FLOATS, values, position, 1), value)
            e.store(e.larger(e.load(FLOATS, values, position), shifted), values, position)
            return []

        e.fold(I64(0), size, LANES, [], body)

    return lowered(types.none, (values, size, value), emit)


def _dots(e: Emitter, vectors: list[Any], pairs: list[tuple[int, int]], length: Any) -> list[Any]:
    """Dot products, each summed in one fixed order, so that every caller gets the same bits."""
    builder = e.builder

    def accumulate(kind: Any, fma: Any) -> Any:
        def body(position: Any, sums: list[Any]) -> list[Any]:
            parts = [e.load(kind, vector, position) for vector in vectors]
            return [fma(parts[i], parts[j], x) for (i, j), x in zip(pairs, sums, strict=True)]

        return body

    def scalar_fma(a: Any, b: Any, c: Any) -> Any:
        return builder.fadd(builder.fmul(a, b), c)

    whole = builder.and_(length, I64(-LANES))
    sums = e.fold(I64(0), whole, LANES, [FLOATS(None)] * len(pairs), accumulate(FLOATS, e.fma))
    totals = [e.total(vector, builder.fadd) for vector in sums]
    return e.fold(whole, length, 1, totals, accumulate(F32, scalar_fma))


def _dot_and_square(_: Any, x: Any, x_start: Any, y: Any, y_start: Any, length: Any) -> Any:
    """x . y and y . y, where y is an array or an address."""

    def emit(e: Emitter, x: Any, x_start: Any, y: Any, y_start: Any, length: Any) -> Any:
        vectors = [e.at(x, x_start), e.at(e.floats_at(y), y_start)]
        return tuple(_dots(e, vectors, [(0, 1), (1, 1)], length))

    return lowered(types.UniTuple(types.float32, 2), (x, x_start, y, y_start, length), emit)


def _dot_tile(_: Any, units: Any, d: Any, members: Any, addresses: Any, out: Any) -> Any:
    """A few numbered rows times the vectors at a few addresses, into rows of 64 products."""

    def emit(e: Emitter, units: Any, d: Any, members: Any, addresses: Any, out: Any) -> None:
        height, width = isa.chosen().DOTS
        rows = [e.at(units, e.builder.mul(d, e.load(I64, members, i))) for i in range(height)]
        columns = [e.floats_at(e.load(I64, addresses, j)) for j in range(width)]
        pairs = [(i, height + j) for i in range(height) for j in range(width)]
        for (i, j), dot in zip(pairs, _dots(e, rows + columns, pairs, d), strict=True):
            e.store(dot, out, PANEL * i + j - height)

    return lowered(types.none, (units, d, members, addresses, out), emit)


def _prefetch(_: Any, array: Any, position: Any) -> Any:
    def emit(e: Emitter, array: Any, position: Any) -> None:
        address = e.builder.bitcast(e.at(e.floats_at(array), position), I8.as_pointer())
        e.call("llvm.prefetch.p0", ir.VoidType(), address, I32(0), I32(3), I32(1))

    return lowered(types.none, (array, position), emit)


def _int64_at(_: Any, address: Any, position: Any) -> Any:
    def emit(e: Emitter, address: Any, position: Any) -> Any:
        return e.load(I64, e.builder.inttoptr(address, I64.as_pointer()), position)

    return lowered(types.int64, (address, position), emit)


def _larger(_: Any, a: Any, b: Any) -> Any:
    return lowered(types.float32, (a, b), Emitter.larger)


def _lowest_bit(_: Any, mask: Any) -> Any:
    return lowered(types.int64, (mask,), lambda e, mask: e.builder.cttz(mask, ir.IntType(1)(0)))


def _power_of_two(_: Any, exponent: Any) -> Any:
    """2 ** exponent as float32, for a whole float exponent from -126 to 127."""

    def emit(e: Emitter, exponent: Any) -> Any:
        biased = e.builder.add(e.builder.fptosi(exponent, I32), I32(127))
        return e.builder.bitcast(e.builder.shl(biased, I32(23)), F32)

    return lowered(types.float32, (exponent,), emit)


passing: Any = intrinsic(_passing)
insert_sorted: Any = intrinsic(_insert_sorted)
dot_and_square: Any = intrinsic(_dot_and_square)
dot_tile: Any = intrinsic(_dot_tile)
prefetch: Any = intrinsic(_prefetch)
int64_at: Any = intrinsic(_int64_at)
larger: Any = intrinsic(_larger)
lowest_bit: Any = intrinsic(_lowest_bit)
power_of_two: Any = intrinsic(_power_of_two)
