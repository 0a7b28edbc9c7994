"""The few float and memory operations that numba cannot vectorise by itself."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from .emitter import F32, FLOATS, I8, I32, I64, LANES, Emitter, lowered
from .products import PANEL


def _passing(_: Any, values: Any, start: Any, offsets: Any, bar: Any, offset_bar: Any) -> Any:
    """Bit j is set if value j of 64 reaches `bar`, or reaches `offset_bar` less its offset."""

    def emit(e: Emitter, values: Any, start: Any, offsets: Any, bar: Any, offset_bar: Any) -> Any:
        builder, mask = e.builder, I64(0)
        bar, offset_bar = e.splat(bar), e.splat(offset_bar)
        for part in range(0, PANEL, LANES):
            other = builder.fadd(offset_bar, e.load(FLOATS, offsets, part))
            lowest = e.extreme("<", bar, other)
            passed = builder.fcmp_ordered(">=", e.load(FLOATS, values, start, part), lowest)
            bits = builder.zext(builder.bitcast(passed, ir.IntType(LANES)), I64)
            mask = builder.or_(mask, builder.shl(bits, I64(part)))
        return mask

    return lowered(types.int64, (values, start, offsets, bar, offset_bar), emit)


def _insert_sorted(_: Any, values: Any, size: Any, value: Any) -> Any:
    """Puts `value` into `size` ascending values and drops the least, without a branch.

    The values must be followed by 16 infinities.
    """

    def emit(e: Emitter, values: Any, size: Any, value: Any) -> None:
        value = e.splat(value)

        def body(position: Any, _: list[Any]) -> list[Any]:
            shifted = e.extreme("<", e.load(FLOATS, values, position, 1), value)
            e.store(e.extreme(">", e.load(FLOATS, values, position), shifted), values, position)
            return []

        e.fold(I64(0), size, LANES, [], body)

    return lowered(types.none, (values, size, value), emit)


def _dot_and_square(_: Any, x: Any, x_start: Any, y: Any, y_start: Any, length: Any) -> Any:
    """x . y and y . y, summed in one fixed order, so every caller gets the same bits."""

    def emit(e: Emitter, x: Any, x_start: Any, y: Any, y_start: Any, length: Any) -> Any:
        builder = e.builder

        def accumulate(kind: Any, fma: Any) -> Any:
            def body(position: Any, sums: list[Any]) -> list[Any]:
                a, b = e.load(kind, x, x_start, position), e.load(kind, y, y_start, position)
                return [fma(a, b, sums[0]), fma(b, b, sums[1])]

            return body

        def scalar_fma(a: Any, b: Any, c: Any) -> Any:
            return builder.fadd(builder.fmul(a, b), c)

        whole = builder.and_(length, I64(-LANES))
        sums = e.fold(I64(0), whole, LANES, [FLOATS(None)] * 2, accumulate(FLOATS, e.fma))
        totals = [e.total(vector, builder.fadd) for vector in sums]
        return tuple(e.fold(whole, length, 1, totals, accumulate(F32, scalar_fma)))

    return lowered(types.UniTuple(types.float32, 2), (x, x_start, y, y_start, length), emit)


def _prefetch(_: Any, array: Any, position: Any) -> Any:
    def emit(e: Emitter, array: Any, position: Any) -> None:
        address = e.builder.bitcast(e.at(array, position), I8.as_pointer())
        e.call("llvm.prefetch.p0", ir.VoidType(), address, I32(0), I32(3), I32(1))

    return lowered(types.none, (array, position), emit)


def _shift_up(_: Any, values: Any, start: Any, stop: Any) -> Any:
    """Moves int64 `values[start:stop]` one place up."""

    def emit(e: Emitter, values: Any, start: Any, stop: Any) -> None:
        source, count = e.at(values, start), e.builder.sub(stop, start)
        cgutils.raw_memmove(e.builder, e.at(source, 1), source, count, 8)

    return lowered(types.none, (values, start, stop), emit)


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
prefetch: Any = intrinsic(_prefetch)
shift_up: Any = intrinsic(_shift_up)
lowest_bit: Any = intrinsic(_lowest_bit)
power_of_two: Any = intrinsic(_power_of_two)
