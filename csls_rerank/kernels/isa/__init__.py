"""One module for each instruction set, with what it takes to multiply bytes on it.

LANES, REGISTERS   a tile's row holds so many registers of so many sums
OFFSET             what a panel adds to each code, where one side must be unsigned
SPAN               dimensions after which the sums must be widened, or 0
start, dot4, widen a register of sums: its first value, one step, and its int32 value
add_block          adds the products of two 64-byte blocks of codes to BLOCK_SUMS, which
                   then run too high by BLOCK_OFFSET times the total of the query's codes
DOTS               rows and columns of a float32 tile that fit in the registers
"""

from functools import cache
from typing import Any

from numba.core.registry import cpu_target

from . import avx2, plain, sdot, vnni


def best_for(cpu: str, features: str) -> Any:
    present = set(features.split(","))
    if {"+avx512vnni", "+avx512bw"} <= present:
        return vnni
    if "+avx2" in present:
        return avx2
    # LLVM may list no features on macOS, where the CPU's name implies them.
    return sdot if "+dotprod" in present or cpu.startswith("apple-m") else plain


@cache
def chosen() -> Any:
    """The best one for the CPU that numba compiles for."""
    return best_for(*cpu_target.target_context.codegen().magic_tuple()[1:])
