"""Products of int8 codes, on AVX-512 VNNI, on AVX2, or as plain vector code."""

from typing import Any

from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from . import isa
from .emitter import FLOATS, I8, I32, I64, LANES, Emitter, lowered

PANEL = 64  # columns in one tile
TILE_ROWS = 6  # 24 of AVX-512's 32 registers hold sums, or 12 of AVX2's 16
SPAN = 128  # dimensions that the AVX2 tile sums in 16 bits
_BYTES, _SUMS = ir.VectorType(I8, 4 * LANES), ir.VectorType(I32, LANES)
_AVX2_BYTES, _AVX2_SUMS = ir.VectorType(I8, 32), ir.VectorType(I32, 8)
_AVX2_SHORTS = ir.VectorType(ir.IntType(16), 16)


def instruction_set() -> str | None:
    return isa.chosen().NAME


def _dot4(e: Emitter, sums: Any, unsigned: Any, signed: Any) -> Any:
    """Add four byte products to each of 16 sums."""
    builder = e.builder
    if instruction_set() == "vnni":
        kind = _BYTES if binding.llvm_version_info[0] >= 22 else _SUMS
        operands = builder.bitcast(unsigned, kind), builder.bitcast(signed, kind)
        return e.call("llvm.x86.avx512.vpdpbusd.512", _SUMS, sums, *operands)
    wide = ir.VectorType(I32, 4 * LANES)
    products = builder.mul(
        builder.zext(builder.bitcast(unsigned, _BYTES), wide),
        builder.sext(builder.bitcast(signed, _BYTES), wide),
    )
    for byte in range(4):
        sums = builder.add(sums, e.pick(products, range(byte, 4 * LANES, 4)))
    return sums


def _dot2(e: Emitter, unsigned: Any, signed: Any) -> Any:
    """16 sums of two byte products, each of which must fit in 16 bits."""
    operands = (e.builder.bitcast(operand, _AVX2_BYTES) for operand in (unsigned, signed))
    return e.call("llvm.x86.avx2.pmadd.ub.sw", _AVX2_SHORTS, *operands)


def _add_pairs(e: Emitter, shorts: Any) -> Any:
    return e.call("llvm.x86.avx2.pmadd.wd", _AVX2_SUMS, shorts, _AVX2_SHORTS([1] * 16))


def _wide_sums(e: Emitter, rows: list[Any], totals: list[Any], panel: Any, width: Any) -> list[Any]:
    """Each row's products with the panel, 16 to a vector."""
    builder, parts = e.builder, range(0, PANEL, LANES)

    def accumulate(byte: Any, sums: list[Any]) -> list[Any]:
        group = builder.mul(byte, I64(PANEL // 4))
        columns = [e.load(_SUMS, panel, group, part) for part in parts]
        updated = []
        for row, codes in enumerate(rows):
            word = e.splat(e.load(I32, codes, byte))
            updated += [_dot4(e, sums[4 * row + i], c, word) for i, c in enumerate(columns)]
        return updated

    # Panels hold code + 128, so each sum starts at -128 times the row's code total.
    starts = [e.splat(builder.mul(total, I32(-128))) for total in totals for _ in parts]
    return e.fold(I64(0), width, 4, starts, accumulate)


def _narrow_sums(e: Emitter, rows: list[Any], panel: Any, width: Any, out: Any) -> None:
    """The same on AVX2, into `out` as int32.

    Widening every product would halve the speed, so a span is summed in 16 bits, where only
    the final value has to fit. `codes.quantise` makes sure that it does, and `codes.encode`
    puts each span's starting values after the row's codes.
    """
    builder = e.builder
    parts = range(0, PANEL if len(rows) == 1 else 16, 8)
    places = [(row, part) for row in range(len(rows)) for part in parts]

    def accumulate(lane: Any) -> Any:
        def body(byte: Any, sums: list[Any]) -> list[Any]:
            group = builder.mul(byte, I64(PANEL // 4))
            columns = {part: e.load(_AVX2_SUMS, panel, lane, group, part) for part in parts}
            words = [e.splat(e.load(I32, codes, byte), 8) for codes in rows]
            return [
                builder.add(total, _dot2(e, columns[part], words[row]))
                for total, (row, part) in zip(sums, places, strict=True)
            ]

        return body

    for position in range(0, len(rows) * PANEL, 8):
        e.store(_AVX2_SUMS(None), out, position)
    with (
        cgutils.for_range_slice(builder, I64(0), width, I64(SPAN)) as (first, span),
        cgutils.for_range_slice(builder, I64(0), I64(PANEL), I64(8 * len(parts))) as (lane, _),
    ):
        words = [e.load(I32, codes, width, builder.mul(span, I64(4))) for codes in rows]
        starts = [builder.bitcast(e.splat(words[row], 8), _AVX2_SHORTS) for row, _ in places]
        stop = e.call("llvm.smin.i64", I64, builder.add(first, I64(SPAN)), width)
        sums = e.fold(first, stop, 4, starts, accumulate(lane))
        for total, (row, part) in zip(sums, places, strict=True):
            target = e.at(out, lane, PANEL * row + part)
            e.store(builder.add(e.load(_AVX2_SUMS, target), _add_pairs(e, total)), target)


def _tile(height: int) -> Any:
    """`height` rows against one panel: writes an upper bound on each of the cosines.

    `codes.Quantised` names the terms and states the bound.
    """

    def emit(
        e: Emitter, codes: Any, stride: Any, row_terms: Any, panel: Any, width: Any, terms: Any,
        out: Any,
    ) -> None:  # fmt: skip
        builder = e.builder
        rows = [e.at(codes, builder.mul(stride, I64(row))) for row in range(height)]

        def row_term(row: int, term: int) -> Any:
            return e.load(FLOATS.element, row_terms, 5 * row + term)

        sums = None
        if instruction_set() == "avx2":
            _narrow_sums(e, rows, panel, width, out)
        else:
            totals = [builder.fptosi(row_term(row, 4), I32) for row in range(height)]
            sums = _wide_sums(e, rows, totals, panel, width)
        for row in range(height):
            scale, shift, length, residual = (e.splat(row_term(row, term)) for term in range(4))
            for i, part in enumerate(range(0, PANEL, LANES)):
                total = sums[4 * row + i] if sums else e.load(_SUMS, out, PANEL * row + part)
                column = [e.load(FLOATS, terms, PANEL * term + part) for term in range(4)]
                product = builder.fmul(builder.sitofp(total, FLOATS), column[0])
                upper = e.fma(product, scale, builder.fadd(shift, column[1]))
                upper = e.fma(residual, column[2], e.fma(length, column[3], upper))
                e.store(upper, out, PANEL * row + part)

    @intrinsic
    def tile(
        _: Any, codes: Any, stride: Any, row_terms: Any, panel: Any, width: Any, terms: Any,
        out: Any,
    ) -> Any:  # fmt: skip
        return lowered(types.none, (codes, stride, row_terms, panel, width, terms, out), emit)

    return tile


def _code_dot(_: Any, query: Any, total: Any, codes: Any, start: Any, length: Any) -> Any:
    """With a query whose codes add up to `total`. Reads whole 64-byte blocks: pad it with zeros."""

    def emit(e: Emitter, query: Any, total: Any, codes: Any, start: Any, length: Any) -> Any:
        builder, cpu = e.builder, isa.chosen()

        def body(position: Any, sums: list[Any]) -> list[Any]:
            blocks = e.load(_BYTES, query, position), e.load(_BYTES, codes, start, position)
            return [cpu.add_block(e, sums[0], *blocks)]

        (sums,) = e.fold(I64(0), length, 64, [cpu.BLOCK_SUMS(None)], body)
        offset = builder.mul(builder.trunc(total, I32), I32(cpu.BLOCK_OFFSET))
        return builder.sub(e.total(sums, builder.add), offset)

    return lowered(types.int32, (query, total, codes, start, length), emit)


full_tile: Any = _tile(TILE_ROWS)
row_tile: Any = _tile(1)
code_dot: Any = intrinsic(_code_dot)
