"""AVX-512 VNNI: `vpdpbusd` adds four products of an unsigned and a signed byte to each sum."""

from typing import Any

from llvmlite import binding, ir

from ..emitter import I8, I32, Emitter

NAME = "vnni"
LANES, REGISTERS = 16, 4  # six rows then take 24 of the 32 registers
OFFSET = BLOCK_OFFSET = 128
SPAN = 0
DOTS = 4, 4
BLOCK_SUMS, _BYTES = ir.VectorType(I32, LANES), ir.VectorType(I8, 4 * LANES)


def start(e: Emitter, starts: Any, span: Any) -> Any:
    return e.splat(e.load(I32, starts))


def dot4(e: Emitter, sums: Any, columns: Any, row: Any) -> Any:
    kind = _BYTES if binding.llvm_version_info[0] >= 22 else BLOCK_SUMS
    operands = e.builder.bitcast(columns, kind), e.builder.bitcast(row, kind)
    return e.call("llvm.x86.avx512.vpdpbusd.512", BLOCK_SUMS, sums, *operands)


def widen(e: Emitter, sums: Any) -> Any:
    return sums


def add_block(e: Emitter, sums: Any, query: Any, codes: Any) -> Any:
    return dot4(e, sums, e.builder.xor(codes, _BYTES([-128] * 64)), query)
