"""The product of two rows of int8 codes."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from . import isa
from .emitter import I8, I32, I64, Emitter, lowered

_BYTES = ir.VectorType(I8, 64)


def instruction_set() -> str | None:
    return isa.chosen().NAME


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


code_dot: Any = intrinsic(_code_dot)
