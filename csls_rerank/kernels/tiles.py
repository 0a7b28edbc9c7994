"""The register tile: a few rows times a panel of 64 columns, in int8 or in float32.

A panel interleaves its columns four bytes at a time. Each step loads the same four bytes of
several columns, and multiplies them by those of each row.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from . import isa
from .emitter import F32, I32, I64, Emitter, lowered

PANEL = 64
TILE_ROWS = 6


def _each_block(
    e: Emitter, height: int, emit: Callable[[Any, list[tuple[int, int]]], None]
) -> None:
    """Covers the panel with as many columns at a time as the registers hold."""
    cpu = isa.chosen()
    columns = cpu.LANES * cpu.REGISTERS if height > 1 else min(8 * cpu.LANES, PANEL)
    places = [(row, part) for row in range(height) for part in range(0, columns, cpu.LANES)]
    with cgutils.for_range_slice(e.builder, I64(0), I64(PANEL), I64(columns)) as (lane, _):
        emit(lane, places)


def _multiply(
    e: Emitter, rows: list[Any], panel: Any, places: list[tuple[int, int]], word: Any,
    first: Any, stop: Any, sums: list[Any], add_products: Callable[..., Any],
) -> list[Any]:  # fmt: skip
    """Adds the products of 4-byte words `first` to `stop` to the sums of each (row, column)."""
    lanes = isa.chosen().LANES
    rows = [e.builder.bitcast(row, word.as_pointer()) for row in rows]

    def body(position: Any, sums: list[Any]) -> list[Any]:
        group = e.at(panel, e.builder.mul(position, I64(PANEL)))
        kind = ir.VectorType(word, lanes)
        columns = {part: e.load(kind, group, part) for row, part in places if not row}
        words = [e.splat(e.load(word, row, position), lanes) for row in rows]
        return [
            add_products(e, total, columns[part], words[row])
            for total, (row, part) in zip(sums, places, strict=True)
        ]

    return e.fold(first, stop, 1, sums, body)


def emit_code_tile(
    height: int, e: Emitter, codes: Any, stride: Any, members: Any, panel: Any, width: Any, out: Any
) -> None:
    """The rows numbered in `members`, times `width` words of a panel, into `out` as float32."""
    builder, cpu = e.builder, isa.chosen()
    rows = [e.at(codes, builder.mul(stride, e.load(I64, members, i))) for i in range(height)]
    rows = [builder.bitcast(row, I32.as_pointer()) for row in rows]

    def span_sums(lane: Any, places: Any, first: Any, stop: Any, span: Any) -> Any:
        starts = [cpu.start(e, e.at(row, width), span) for row in rows]
        sums = [starts[row] for row, _ in places]
        sums = _multiply(e, rows, e.at(panel, lane), places, I32, first, stop, sums, cpu.dot4)
        targets = (e.at(out, lane, PANEL * row + part) for row, part in places)
        kind = ir.VectorType(F32, cpu.LANES)
        return zip([builder.sitofp(cpu.widen(e, x), kind) for x in sums], targets, strict=True)

    def block(lane: Any, places: Any) -> None:
        span_words = I64(cpu.SPAN // 4)
        stop = e.call("llvm.smin.i64", I64, span_words, width) if cpu.SPAN else width
        for total, target in span_sums(lane, places, I64(0), stop, I64(0)):
            e.store(total, target)
        if not cpu.SPAN:
            return
        with cgutils.for_range_slice(builder, stop, width, span_words) as (first, done):
            stop = e.call("llvm.smin.i64", I64, builder.add(first, span_words), width)
            span = builder.add(done, I64(1))
            for total, target in span_sums(lane, places, first, stop, span):
                e.store(builder.fadd(e.load(total.type, target), total), target)

    _each_block(e, height, block)


def _code_tile(height: int) -> Any:
    emit = partial(emit_code_tile, height)

    @intrinsic
    def tile(
        _: Any, codes: Any, stride: Any, members: Any, panel: Any, width: Any, out: Any
    ) -> Any:
        return lowered(types.none, (codes, stride, members, panel, width, out), emit)

    return tile


def _float_tile(height: int) -> Any:
    """Consecutive rows of `width` floats, times a panel, into rows of `out` a `stride` apart."""

    def emit(e: Emitter, vectors: Any, width: Any, panel: Any, out: Any, stride: Any) -> None:
        builder, zero = e.builder, ir.VectorType(F32, isa.chosen().LANES)(None)
        rows = [e.at(vectors, builder.mul(width, I64(i))) for i in range(height)]

        def add_products(e: Emitter, sums: Any, columns: Any, row: Any) -> Any:
            return e.fma(columns, row, sums)

        def block(lane: Any, places: Any) -> None:
            sums, columns = [zero] * len(places), e.at(panel, lane)
            sums = _multiply(e, rows, columns, places, F32, I64(0), width, sums, add_products)
            for total, (row, part) in zip(sums, places, strict=True):
                e.store(total, out, builder.mul(stride, I64(row)), lane, part)

        _each_block(e, height, block)

    @intrinsic
    def tile(_: Any, vectors: Any, width: Any, panel: Any, out: Any, stride: Any) -> Any:
        return lowered(types.none, (vectors, width, panel, out, stride), emit)

    return tile


code_tile: Any = _code_tile(TILE_ROWS)
code_row: Any = _code_tile(1)
float_tile: Any = _float_tile(TILE_ROWS)
float_row: Any = _float_tile(1)
