"""Any other CPU: byte products as plain vector code, which is no faster than float32."""

from typing import Any

from llvmlite import ir

from ..emitter import I8, I32, Emitter

NAME = None
LANES, REGISTERS = 4, 2
OFFSET = BLOCK_OFFSET = 0
SPAN = 0
DOTS = 2, 2
BLOCK_SUMS = ir.VectorType(I32, 16)


def start(e: Emitter, starts: Any, span: Any) -> Any:
    return ir.VectorType(I32, LANES)(None)


def dot4(e: Emitter, sums: Any, columns: Any, row: Any) -> Any:
    builder, count = e.builder, 4 * sums.type.count
    narrow, wide = ir.VectorType(I8, count), ir.VectorType(I32, count)
    products = builder.mul(
        *(builder.sext(builder.bitcast(x, narrow), wide) for x in (columns, row))
    )
    for byte in range(4):
        sums = builder.add(sums, e.pick(products, range(byte, count, 4)))
    return sums


def widen(e: Emitter, sums: Any) -> Any:
    return sums


def add_block(e: Emitter, sums: Any, query: Any, codes: Any) -> Any:
    return dot4(e, sums, codes, query)
