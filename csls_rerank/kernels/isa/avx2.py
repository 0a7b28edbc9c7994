"""AVX2: `vpmaddubsw` adds two products of an unsigned and a signed byte, in 16 bits.

Widening every product would halve the speed, so a span is summed in 16 bits, where only the
final value has to fit. `codes` scales both sides so that it does.
"""

from typing import Any

from llvmlite import ir

from ..emitter import I8, I32, I64, Emitter

NAME = "avx2"
LANES, REGISTERS = 8, 2  # six rows then take 12 of the 16 registers
OFFSET, BLOCK_OFFSET = 128, 0
SPAN = 128
DOTS = 3, 2
BLOCK_SUMS, _BYTES = ir.VectorType(I32, LANES), ir.VectorType(I8, 4 * LANES)
_SHORTS = ir.VectorType(ir.IntType(16), 2 * LANES)


def _dot2(e: Emitter, unsigned: Any, signed: Any) -> Any:
    operands = (e.builder.bitcast(operand, _BYTES) for operand in (unsigned, signed))
    return e.call("llvm.x86.avx2.pmadd.ub.sw", _SHORTS, *operands)


def start(e: Emitter, starts: Any, span: Any) -> Any:
    return e.builder.bitcast(e.splat(e.load(I32, starts, I64(1), span), LANES), _SHORTS)


def dot4(e: Emitter, sums: Any, columns: Any, row: Any) -> Any:
    return e.builder.add(sums, _dot2(e, columns, row))


def widen(e: Emitter, sums: Any) -> Any:
    return e.call("llvm.x86.avx2.pmadd.wd", BLOCK_SUMS, sums, _SHORTS([1] * 2 * LANES))


def add_block(e: Emitter, sums: Any, query: Any, codes: Any) -> Any:
    """The query's signs move to the codes, so that both may use all of their range."""
    for half in (range(32), range(32, 64)):
        a, b = e.pick(query, half), e.pick(codes, half)
        size, signed = (e.call("llvm.x86.avx2.psign.b", _BYTES, x, a) for x in (a, b))
        sums = e.builder.add(sums, widen(e, _dot2(e, size, signed)))
    return sums
