"""Arm's dot product: `sdot` adds four products of signed bytes to each sum."""

from typing import Any

from llvmlite import ir

from ..emitter import I8, I32, Emitter

NAME = "sdot"
LANES, REGISTERS = 4, 4  # six rows then take 24 of the 32 registers
OFFSET = BLOCK_OFFSET = 0
SPAN = 0
DOTS = 2, 2
BLOCK_SUMS, _BYTES = ir.VectorType(I32, LANES), ir.VectorType(I8, 4 * LANES)


def start(e: Emitter, starts: Any, span: Any) -> Any:
    return BLOCK_SUMS(None)


def dot4(e: Emitter, sums: Any, columns: Any, row: Any) -> Any:
    operands = e.builder.bitcast(columns, _BYTES), e.builder.bitcast(row, _BYTES)
    return e.call("llvm.aarch64.neon.sdot.v4i32.v16i8", BLOCK_SUMS, sums, *operands)


def widen(e: Emitter, sums: Any) -> Any:
    return sums


def add_block(e: Emitter, sums: Any, query: Any, codes: Any) -> Any:
    for first in range(0, 64, 16):
        quarter = range(first, first + 16)
        sums = dot4(e, sums, e.pick(codes, quarter), e.pick(query, quarter))
    return sums
